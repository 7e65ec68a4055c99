"""Find the faults that keep a model from being used in Ollama at all.

Ollama may refuse the Modelfile, or send chats with no template. The checks behind such a fault are blocked, since
their results would mislead.
"""

import difflib
import re
from typing import Literal

from tokparity.backends.backend import Backend, Capability
from tokparity.checks.modelfile.stops import early_stop_faults
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, BlockedError, Fault, Fix
from tokparity.core.results import Example
from tokparity.facts.chat import conversation, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags
from tokparity.inputs.chats import PLAIN_CHATS, QUESTION
from tokparity.release.go_template import syntax_error
from tokparity.release.modelfile import Modelfile

_JINJA = re.compile(r"\{%[-+]?\s*(if|for|set|macro)\b")
# The parameters of api/types.go and parser/parser.go in Ollama 0.32, each with the values that Go's strconv takes.
_INTEGER = "a whole number", r"[-+]?[0-9]+"
_FLOAT = "a number", r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?(?i:inf|infinity)|(?i:nan)"
_ANY = "anything", r"(?s:.*)"
_PARAMETERS = {
    **dict.fromkeys(("num_keep", "seed", "num_predict", "top_k", "repeat_last_n", "num_ctx", "num_batch"), _INTEGER),
    **dict.fromkeys(("num_gpu", "main_gpu", "num_thread", "draft_num_predict"), _INTEGER),
    **dict.fromkeys(("top_p", "min_p", "typical_p", "temperature", "repeat_penalty"), _FLOAT),
    **dict.fromkeys(("presence_penalty", "frequency_penalty"), _FLOAT),
    "use_mmap": ("true or false", "[01tTfF]|true|True|TRUE|false|False|FALSE"),
    "stop": _ANY,
    # These are deprecated, and only draw a warning.
    **dict.fromkeys(("penalize_newline", "low_vram", "f16_kv", "logits_all", "vocab_only", "use_mlock"), _ANY),
    **dict.fromkeys(("mirostat", "mirostat_tau", "mirostat_eta"), _ANY),
}
_SYNTAX_PROBLEMS = {
    "instruction": "this is not an instruction, a space and a value",
    "quote": "its quote is never closed at the end of a line",
    "from": "there is no FROM line",
    "json": "this is not a JSON object whose stop is a list of strings",
    "jinja": "this is Jinja, and Ollama runs a Go template there",
}
_SYNTAX_FIXES = {
    "instruction": (
        'start the line with an instruction such as PARAMETER or with #, and put """ around a value of several lines'
    ),
    "quote": "end the value's last line with the same quote",
    "from": "add FROM with the path of the GGUF",
    "json": 'write it as {"stop": ["..."]}',
    "jinja": "write the chat template again in Go's syntax",
}


class ModelfileRefused(Fault, code="modelfile-refused", grade=FAIL):
    """Ollama cannot make a model of the Modelfile."""

    hurts = "Ollama's users get an error when they create the model."
    advice = "Correct the line that the finding names."

    def summary(self) -> str:
        return f"the model cannot be used in Ollama: it refuses {self.place.file}"


class ModelfileSyntaxWrong(ModelfileRefused):
    case: Literal["instruction", "quote", "from", "json", "jinja"]

    def cause(self) -> str:
        return f"{self.place}: {_SYNTAX_PROBLEMS[self.case]}"

    def proposed_fix(self) -> Fix:
        return Fix(_SYNTAX_FIXES[self.case])

    def values(self) -> dict[str, object]:
        return {"case": self.case}


class ParameterUnknown(ModelfileRefused):
    name: str

    def cause(self) -> str:
        return f"{self.place}: Ollama has no such parameter"

    def proposed_fix(self) -> Fix:
        if re.match("stop|eos", self.name, re.IGNORECASE):
            return Fix("write PARAMETER stop, in small letters, once for each string")
        nearest = difflib.get_close_matches(self.name.lower(), _PARAMETERS, n=1)
        return Fix(f"write {nearest[0]}, or remove the line" if nearest else "remove the line")

    def values(self) -> dict[str, object]:
        return {"case": "parameter"}


class ParameterValueWrong(ModelfileRefused):
    name: str

    def cause(self) -> str:
        expected, _ = _PARAMETERS[self.name]
        return f"{self.place}: Ollama takes {expected} there"

    def proposed_fix(self) -> Fix:
        return Fix("write the value alone, and put a comment on a line of its own")

    def values(self) -> dict[str, object]:
        return {"case": "value"}


class GoTemplateUnparsable(ModelfileRefused):
    error: str

    def cause(self) -> str:
        return f"{self.place}: Go cannot parse the template: {self.error}"

    def proposed_fix(self) -> Fix:
        return Fix("correct the template there")

    def values(self) -> dict[str, object]:
        return {"case": "template"}


class ChatSentBare(Fault, code="chat-sent-bare", grade=FAIL, blame="engine"):
    """The engine uses no chat template, and does not say so."""

    hurts = "Ollama's users see the model continue their text instead of answering it."
    advice = (
        "Update Ollama to 0.30 or later, which runs the GGUF's Jinja template. "
        "For older versions, ship a Modelfile whose TEMPLATE writes the same prompt in Go's syntax, "
        "or whose RENDERER and PARSER name the model's family."
    )

    engine: str
    is_outdated: bool = False  # a later version of the engine would run the GGUF's template

    def summary(self) -> str:
        return f"the model gets the user's bare text in {self.engine}, with no chat template and no error"

    def cause(self) -> str:
        if self.is_outdated:
            problem = f"{self.engine} before 0.30 ignores the Jinja template in {self.place.file}"
            return f"{problem}, and has none of its own that fits"
        return f"the GGUF has no chat template that {self.engine} could run"

    def proposed_fix(self) -> Fix:
        modelfile = (
            "ship a Modelfile whose TEMPLATE writes the same prompt in Go's syntax, or whose RENDERER and PARSER name "
            "this family"
        )
        return Fix(
            f"update {self.engine} to 0.30 or later; for older versions, {modelfile}" if self.is_outdated else modelfile
        )

    def values(self) -> dict[str, object]:
        return {"engine": self.engine}


class ModelfileSendsChatBare(ChatSentBare):
    blamed = None  # the Modelfile is at fault here, so the blame follows from the place

    def cause(self) -> str:
        return f"{self.place} is nothing but the prompt"

    def values(self) -> dict[str, object]:
        return {"case": "modelfile", "engine": self.engine}


def checkable_modelfiles(model: Model) -> tuple[Modelfile, ...]:
    """Return the release's Modelfiles, or skip the check if none has anything to compare with the release."""
    modelfiles = model.release.modelfiles
    if not modelfiles:
        raise InapplicableError("the release has no Modelfile")
    if not any(refusal(modelfile) or modelfile.last("TEMPLATE") or modelfile.stops for modelfile in modelfiles):
        first = modelfiles[0].file
        raise UnavailableError(f"{first} leaves the template and stop strings to Ollama: add --backend ollama")
    return modelfiles


def refusal(modelfile: Modelfile) -> Fault | None:
    """Return the first fault for which `ollama create` refuses the file, if there is one."""
    if modelfile.flaw:
        return ModelfileSyntaxWrong(place=modelfile.flaw.place, case=modelfile.flaw.case)
    template = modelfile.last("TEMPLATE")
    if template and (jinja := _JINJA.search(template.value)):
        return ModelfileSyntaxWrong(place=template.place_of(jinja.start()), case="jinja")
    for parameter in modelfile.all("PARAMETER"):
        if parameter.key not in _PARAMETERS:
            return ParameterUnknown(place=parameter.place, name=parameter.key)
        _, pattern = _PARAMETERS[parameter.key]
        if not re.fullmatch(pattern, parameter.value):
            return ParameterValueWrong(place=parameter.place, name=parameter.key)
    if template and (error := syntax_error(template.value)):
        return GoTemplateUnparsable(place=template.place_of(error.offset), error=error.problem)
    return None


def require_accepted(model: Model, name: str) -> None:
    """Block a backend's checks if Ollama would refuse its Modelfile.

    The engine itself cannot tell, since it is sent only the instructions that we could read.
    """
    modelfile = model.plan.columns[name].files_of(model.release).modelfile()
    if modelfile and (fault := refusal(modelfile)):
        raise BlockedError(fault)


def require_usable(model: Model, backend: Backend, needs: Capability) -> None:
    """Block a check if the engine's Go template or stop strings are so wrong that it would blame something else."""
    if needs & (Capability.GENERATE | Capability.ANSWER) and (modelfile := backend.staging.modelfile()):
        for fault in early_stop_faults(model, modelfile):
            if fault.grade is FAIL:
                raise BlockedError(fault)
    go_template = backend.description.get("own_template")
    if not go_template:
        return
    if needs & (Capability.RENDER | Capability.ANSWER) and go_template["is_bare"]:
        raise BlockedError(_bare_chat_fault(model, backend))
    if needs & Capability.ANSWER:
        _require_same_reasoning_start(model, backend)


def _bare_chat_fault(model: Model, backend: Backend) -> Fault:
    chat = conversation(model)
    modelfile = backend.staging.modelfile()
    template = modelfile.last("TEMPLATE") if modelfile else None
    if modelfile and modelfile.inherits and not template:
        raise UnavailableError(f"{modelfile.file} takes its template from the model that FROM names, which is not here")
    example = Example(
        text=QUESTION,
        expected=chat.render(prompt=True),
        actual=backend.render(PLAIN_CHATS[0]),
        expected_from=chat.template.place.file,
    )
    if template:
        return ModelfileSendsChatBare(place=template.place, engine=backend.kind.title, examples=(example,))
    ignored = next((copy for copy in backend.templates if copy.name == "default"), chat.template)
    is_outdated = backend.description["own_template"]["is_outdated"] and ignored.place.converted
    return ChatSentBare(place=ignored.place, engine=backend.kind.title, is_outdated=is_outdated, examples=(example,))


def _require_same_reasoning_start(model: Model, backend: Backend) -> None:
    """Skip the check unless both prompts open the reasoning, or neither does.

    The test model's replies are written to follow the chat template's prompt, and not the engine's.
    """
    conversation(model)  # raises unless there is a template that renders a plain chat
    tags = reasoning_tags(model)
    if not tags:
        return
    chat = PLAIN_CHATS[0]
    expected = rendered_or_refusal(model, template_for(model, chat), chat) or ""
    actual = backend.render(chat)
    if expected.rstrip().endswith(tags[0]) != actual.rstrip().endswith(tags[0]):
        problem = f"only one of {backend.kind.title}'s prompt and the chat template's opens the reasoning"
        raise UnavailableError(f"{problem}, so what the model would reply is not known")
