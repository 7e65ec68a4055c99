"""What the template writes for a tool call can be read back: each argument's value, and whose result is whose."""

import ast
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tokparity.checks.conversations.prompt import RenderedChat
from tokparity.checks.conversations.support import support
from tokparity.checks.requests.subject import RequestFault, Requests
from tokparity.core.faults import FAIL, NOTE, WARN, Fix
from tokparity.core.results import Support
from tokparity.core.text import quote
from tokparity.inputs.chat_features import NESTED_ARGUMENTS, PARALLEL, UNNAMED_RESULT
from tokparity.inputs.tool_calls import ARGUMENT_NAME, QUESTION, CallsAndResults, chat_with_arguments, json_type
from tokparity.search.properties import UnfitError

_AS_A_JSON_KEY = re.compile(rf'"{ARGUMENT_NAME}"\s*:\s*')
_AS_A_PYTHON_KEYWORD = re.compile(rf"""[(,] ?{ARGUMENT_NAME}=(?=['"])""")
_PYTHON_STRING = re.compile(r"""(['"])(?:\\.|(?!\1)[^\\\n])*\1""")
_ROOM_FOR_A_LABEL = 60  # characters after the last result, where a template may name its tool


class ArgumentChanged(RequestFault, code="argument-changed", grade=FAIL):
    """An argument of a tool call has another meaning in the prompt."""

    hurts = "Users of agents: the model reads its earlier calls wrongly, and repeats them or copies their form."
    advice = "Have the template write every argument whatever its value, with `tojson` where the call is JSON."

    value: Any


class ArgumentDropped(ArgumentChanged):
    def summary(self) -> str:
        return f"the model does not see what an argument of its earlier call was, if that was {json.dumps(self.value)}"

    def cause(self) -> str:
        return f"{self.where} gives the same prompt with another value there, or with none"

    def proposed_fix(self) -> Fix:
        return Fix("have the template write every argument, and test with `is defined` and not for truth")

    def own_values(self) -> dict[str, object]:
        return {"case": "dropped"}


class NullArgumentDropped(ArgumentDropped):
    def whom_it_affects(self) -> str:
        return "most tools take null and an absent argument alike"

    def own_values(self) -> dict[str, object]:
        return {"case": "null"}


class ArgumentNotJson(ArgumentChanged):
    written: str

    def summary(self) -> str:
        return f"the model reads its earlier calls as wrong JSON: {json.dumps(self.value)} is not written as that"

    def cause(self) -> str:
        return f"{self.where} writes {quote(self.written)} after the argument's key"

    def proposed_fix(self) -> Fix:
        return Fix("write the value with `tojson`, and with no quotes around it")

    def own_values(self) -> dict[str, object]:
        return {"case": "json"}


class ArgumentNotPython(ArgumentChanged):
    written: str

    def summary(self) -> str:
        return "the model reads its earlier calls as broken Python, if an argument has a quote in it"

    def cause(self) -> str:
        return f"{self.where} writes {quote(self.written)}, without escaping the quote"

    def proposed_fix(self) -> Fix:
        return Fix("escape backslashes, quotes and line ends in a string, as `tojson` does")

    def own_values(self) -> dict[str, object]:
        return {"case": "python"}


class ResultMisattributed(RequestFault, code="result-misattributed", grade=WARN):
    """The prompt ties a tool's result to another call than its own."""

    hurts = "Users of agents get wrong answers, since the model takes one tool's result for another's."
    advice = (
        "Have the template find a result's call by tool_call_id where there is one, and else by the result's name "
        "or position. In Jinja, two absent ids are equal."
    )

    evidence: str
    has_ids: bool

    def summary(self) -> str:
        return f"the model is told that a result belongs to the wrong call, in {self.request}"

    def cause(self) -> str:
        return f"{self.where} {self.evidence}"

    def proposed_fix(self) -> Fix:
        if self.has_ids:
            return Fix("find each result's call by its tool_call_id")
        return Fix("compare ids only if the result has one, and else go by its name or position; or always send ids")

    def own_values(self) -> dict[str, object]:
        return {"ids": self.has_ids}


def require_taken(requests: Requests, value: object) -> None:
    """Skip an array or an object if the template mishandles the plainest of them, which chat.content reports."""
    if isinstance(value, list | dict) and support(requests.model)[NESTED_ARGUMENTS].support is not Support.WORKS:
        raise UnfitError


def require_supported(requests: Requests, exchange: CallsAndResults) -> None:
    """Skip an exchange with a feature that the template mishandles in the plainest chat, which other checks report."""
    features = {PARALLEL: exchange.is_parallel, UNNAMED_RESULT: not exchange.has_names}
    for feature, is_present in features.items():
        if is_present and support(requests.model)[feature].support is not Support.WORKS:
            raise UnfitError


def ignored_argument(requests: Requests, prompt: RenderedChat, value: Any) -> Iterator[RequestFault]:
    """Find whether the prompt stays the same without the argument, or with one part of its value changed."""
    others = [{}, *({ARGUMENT_NAME: other} for other in _neighbours(value))]
    if any(requests.same_prompts(prompt, map(chat_with_arguments, others))):
        if "null" in json.dumps(value):
            fault: RequestFault = NullArgumentDropped(value=value, grade=NOTE)
        else:
            fault = ArgumentDropped(value=value, grade=WARN)
        yield fault.shown_in(prompt, prompt.text.rfind("Town"))


def _neighbours(value: Any) -> Iterator[Any]:
    """Yield each value that differs from this one in a single member, which keeps its type."""
    if isinstance(value, list):
        for index, member in enumerate(value):
            yield from ([*value[:index], other, *value[index + 1 :]] for other in _neighbours(member))
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from (value | {key: other} for other in _neighbours(member))
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, str):
        yield value + "1"
    elif value is not None:
        yield value + (0.25 if isinstance(value, float) else 1)


def unreadable_as_python(prompt: RenderedChat, value: Any) -> Iterator[RequestFault]:
    """Where the template writes a call as Python does, a string must be one literal with the same value."""
    keyword = _AS_A_PYTHON_KEYWORD.search(prompt.text, prompt.text.rfind(QUESTION))
    if keyword and isinstance(value, str):
        literal = _PYTHON_STRING.match(prompt.text, keyword.end())
        if not literal or ast.literal_eval(literal[0]) != value:
            written = prompt.text[keyword.end() :][: len(value) + 2]
            yield ArgumentNotPython(value=value, written=written, grade=WARN).shown_in(prompt, keyword.end())


def unreadable_as_json(prompt: RenderedChat, value: Any) -> Iterator[RequestFault]:
    """Where the template writes the argument's key as JSON does, what follows must be its value as JSON."""
    key = _AS_A_JSON_KEY.search(prompt.text, prompt.text.rfind(QUESTION))
    if not key:
        return
    try:
        read_back, _ = json.JSONDecoder().raw_decode(prompt.text, key.end())
        is_right = json_type(read_back) == json_type(value) and read_back == value
    except ValueError:
        is_right = False
    if not is_right:
        written = prompt.text[key.end() :][: len(json.dumps(value)) + 2]
        yield ArgumentNotJson(value=value, written=written).shown_in(prompt, key.end())


def wrong_labels(prompt: RenderedChat, exchange: CallsAndResults) -> Iterator[RequestFault]:
    """Where the template names tools or ids among the last results, they must come in the order of those results."""
    last_calls = sorted(exchange.order) if exchange.is_parallel else [max(exchange.order)]
    in_order = sorted(last_calls, key=lambda position: prompt.text.rfind(exchange.result_text(position)))
    first_result = prompt.text.rfind(exchange.result_text(in_order[0]))
    last_result = prompt.text.rfind(exchange.result_text(in_order[-1]))
    end_of_calls = max(end for start, end in prompt.spans.values() if start < first_result)
    among_results = prompt.text[end_of_calls : last_result + _ROOM_FOR_A_LABEL]
    for label_of in (exchange.function, exchange.call_id):
        found = re.findall("|".join(map(label_of, exchange.order)), among_results)
        labels = [label for label, _ in itertools.groupby(found)]
        expected = [label_of(position) for position in in_order]
        # The last call's id may stand after its arguments, where it is not yet the label of a result.
        if label_of == exchange.call_id and labels != expected and labels[:1] == [label_of(last_calls[-1])]:
            del labels[0]
        if labels and labels != expected:
            evidence = f"labels the results of {', '.join(expected)} as those of {', '.join(labels)}"
            fault = ResultMisattributed(evidence=evidence, has_ids=exchange.has_ids, request=str(exchange))
            yield fault.shown_in(prompt, first_result)


def depends_on_hidden_ids(
    requests: Requests, prompt: RenderedChat, exchange: CallsAndResults
) -> Iterator[RequestFault]:
    """A template that writes no ids must give the same prompt without them, if the results' names say as much."""
    if exchange.has_ids or not exchange.has_names:
        return
    with_ids = requests.render(replace(exchange, has_ids=True).chat())
    if with_ids.rendering.error or exchange.call_id(0) in with_ids.text or with_ids.text == prompt.text:
        return
    # It may number the calls in place of their ids. That is wrong only if the two results get the same number.
    if _numbers_two_results_alike(prompt, exchange) and not _numbers_two_results_alike(with_ids, exchange):
        evidence = "gives two results the same label, and different labels once the calls have ids"
        fault = ResultMisattributed(evidence=evidence, has_ids=False, request=str(exchange))
        yield fault.shown_in(prompt, prompt.text.rfind(exchange.result_text(exchange.order[1])))


def _numbers_two_results_alike(prompt: RenderedChat, exchange: CallsAndResults) -> bool:
    """Compare the numbers that stand just before the first two results."""
    numbers = []
    for position in exchange.order[:2]:
        start = prompt.text.rfind(exchange.result_text(position))
        before = re.split(r"(?:Result|Town) \d here\.", prompt.text[max(0, start - 80) : start])[-1]
        numbers.append(re.findall(r"\d+", before))
    return numbers[0] == numbers[1]
