"""`tokparity render`: one conversation through every copy of the template and every engine."""

import difflib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.text import Text

from tokparity.backends.backend import Backend, Capability, EngineError
from tokparity.backends.protocol import Chat
from tokparity.checks.chat_template.comparison import compare_prompts
from tokparity.checks.chat_template.preprocessing import TemplateInput
from tokparity.cli.selection import backends_or_reasons, one_model
from tokparity.core.documents import read_text
from tokparity.core.errors import TokparityError
from tokparity.core.text import counted, quote, visible
from tokparity.facts.chat import BrokenTemplateError, rendering, template_for
from tokparity.facts.model import Model
from tokparity.facts.renderers import EnginePrompt, engine_prompt
from tokparity.inputs.chat_rows import as_chat
from tokparity.release.terms import Template
from tokparity.reporting.terminal import output_console, say

_CONTEXT = 4  # words or tokens shown on each side of a difference
_WORD = re.compile(r"<[^<>\s]+>|\w+|.", re.DOTALL)


def run_render(*, chat: str, **selection: Any) -> int:
    """Print the chat's prompt, and how each copy and engine differs. The exit code is 1 unless all give that prompt."""
    given = _read_chat(chat)
    with one_model(**selection) as model:
        if not model.release.template:
            raise TokparityError(f"{model.name} has no chat template")
        main = template_for(model, given)
        prompt = _render(model, main, given)
        say(str(main.place), "bold")
        lines = prompt.error.splitlines() if prompt.error else prompt.text.replace("\n", "↵\n").split("\n")
        for line in [*lines, ""]:
            say(line)
        agreements = []
        for copy in model.release.templates:
            if copy.name == main.name and copy is not main:
                agreements.append(_show_diff(str(copy.place), _words(prompt), _words(_render(model, copy, given))))
        if prompt.error:
            return 1
        agreements += _show_engines(model, main, given)
    return 0 if all(agreements) else 1


def _read_chat(argument: str) -> Chat:
    """The argument is either JSON or the path of a file of JSON."""
    is_inline = argument.lstrip().startswith(("{", "["))
    place = "CHAT" if is_inline else argument
    try:
        return as_chat(json.loads(argument if is_inline else read_text(Path(argument))), place)
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        raise TokparityError(f"{place}:{line}: not valid JSON. Give one conversation.") from error


def _render(model: Model, template: Template, chat: Chat) -> EnginePrompt:
    """Render with Python's Jinja, and word any error for the terminal."""
    try:
        result = rendering(model, template, chat)
    except BrokenTemplateError as error:
        return EnginePrompt(error=f"no prompt: {error.fault.cause()}")
    if not result.error:
        return EnginePrompt(result.text)
    problem = f"the template refuses it: {result.error_message}" if result.is_refusal else result.error
    line = result.line_at(len(result.text))
    return EnginePrompt(error=f"no prompt: {problem}, on line {line}" if line else f"no prompt: {problem}")


def _show_engines(model: Model, main: Template, chat: Chat) -> Iterator[bool]:
    """Show how each engine's prompt or ids differ from the reference's, and yield whether they agree."""
    expected = _tokens(model, model.special_reference.encode([_render(model, main, chat).text])[0])
    for name, backend in backends_or_reasons(model):
        title = model.plan.title(name)
        if isinstance(backend, str):
            say(f"{title}  {backend}", "dim")
        elif backend.can(Capability.RENDER) and not _show_engine_prompt(model, backend, main, chat):
            yield False  # its ids would only show the same difference again
        elif backend.can(Capability.CHAT):
            actual = _engine_tokens(model, backend, main, chat)
            yield _show_diff(title, expected, actual, if_same=f"the same {counted(len(expected), 'id')}")


def _show_engine_prompt(model: Model, backend: Backend, main: Template, chat: Chat) -> bool:
    """Show what the engine's own template engine makes, all of it if it differs. Returns whether it agrees."""
    title = model.plan.title(backend.name)
    actual = engine_prompt(backend, chat)
    if actual.error:
        say(f"{title}  no prompt: {actual.error}")
        return False
    comparison = compare_prompts(model, main, TemplateInput(chat), actual, adds_bos=backend.can(Capability.CHAT))
    actual_words = _words(comparison.actual)
    return _show_diff(title, _WORD.findall(comparison.expected.text), actual_words, context=len(actual_words))


def _engine_tokens(model: Model, backend: Backend, main: Template, chat: Chat) -> list[str]:
    """Return the tokens that the engine gives the chat with its own copy of the template, or else one error."""
    copy = next((template for template in backend.templates if template.name == main.name), main)
    prompt = _render(model, copy, chat)
    if prompt.error:
        return [prompt.error]
    try:
        return _tokens(model, backend.encode_chat(chat, prompt.text))
    except EngineError as error:
        return [f"no prompt: {error.detail}"]


def _words(prompt: EnginePrompt) -> list[str]:
    return _WORD.findall(prompt.error or prompt.text)


def _tokens(model: Model, ids: tuple[int, ...]) -> list[str]:
    pieces = model.special_reference.readable_pieces(ids)
    return [f" {token_id} {quote(piece)} " for token_id, piece in zip(ids, pieces, strict=True)]


def _show_diff(
    name: str, expected: list[str], actual: list[str], *, if_same: str = "the same prompt", context: int = _CONTEXT
) -> bool:
    """Print the differences as git marks words, [-missing-] and {+extra+}, and return whether there are none."""
    output = Text.assemble((visible(name), "bold"), "  ", if_same if expected == actual else "differs")
    for group in difflib.SequenceMatcher(None, expected, actual, autojunk=False).get_grouped_opcodes(context):
        output.append("\n    ")
        for tag, expected_start, expected_end, actual_start, actual_end in group:
            in_expected = visible("".join(expected[expected_start:expected_end]))
            in_actual = visible("".join(actual[actual_start:actual_end]))
            if tag == "equal":
                output.append(in_actual)
                continue
            if in_expected:
                output.append(f"[-{in_expected}-]", "red")
            if in_actual:
                output.append(f"{{+{in_actual}+}}", "green")
    output_console().print(output, soft_wrap=True)
    return expected == actual
