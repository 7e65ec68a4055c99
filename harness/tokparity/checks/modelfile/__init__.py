"""Find the faults that keep a model from being used in Ollama at all, such as a Modelfile that it refuses."""

import difflib
import re
from typing import Literal

from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.facts.model import Model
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
