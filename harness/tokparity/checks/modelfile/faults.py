"""A Modelfile that Ollama accepts, and that has something to compare with the release."""

import difflib
import re
from collections.abc import Iterator

from tokparity.checks.modelfile.stops import stop_faults
from tokparity.checks.modelfile.template import template_faults
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, Fault
from tokparity.core.results import Place
from tokparity.facts.model import Model
from tokparity.release.go_template import syntax_error
from tokparity.release.modelfile import Modelfile

_JINJA = re.compile(r"\{%[-+]?\s*(if|for|set|macro)\b")
_MEANT_AS_A_STOP = re.compile("stop|eos", re.IGNORECASE)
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

REFUSED = Code("modelfile-refused", FAIL, "model", "Ollama cannot make a model of the Modelfile.").says(
    summary="the model cannot be used in Ollama: it refuses {place.file}",
    hurts="Ollama's users get an error when they create the model.",
    advice="Correct the line that the finding names.",
)
_FLAWS = {
    "instruction": (
        "this is not an instruction, a space and a value",
        'start the line with an instruction such as PARAMETER or with #, and put """ around a value of several lines',
    ),
    "quote": ("its quote is never closed at the end of a line", "end the value's last line with the same quote"),
    "from": ("there is no FROM line", "add FROM with the path of the GGUF"),
    "json": ("this is not a JSON object whose stop is a list of strings", 'write it as {\'{"stop": ["..."]}\'}'),
    "jinja": ("this is Jinja, and Ollama runs a Go template there", "write the chat template again in Go's syntax"),
    "parameter": ("Ollama has no such parameter", "{advice}"),
    "value": ("Ollama takes {advice} there", "write the value alone, and put a comment on a line of its own"),
    "template": ("Go cannot parse the template: {advice}", "correct the template there"),
}


def modelfiles(model: Model) -> tuple[Modelfile, ...]:
    if not (found := model.release.modelfiles):
        raise InapplicableError("the release has no Modelfile")
    if not any(refusal(one) or one.last("TEMPLATE") or one.stops for one in found):
        raise UnavailableError(f"{found[0].file} leaves the template and stop strings to Ollama: add --backend ollama")
    return found


def modelfile_faults(model: Model, modelfile: Modelfile) -> Iterator[Fault]:
    if finding := refusal(modelfile):
        yield finding
        return
    if (template := modelfile.last("TEMPLATE")) and not modelfile.last("RENDERER"):  # which takes its place
        yield from template_faults(model, template)
    yield from stop_faults(model, modelfile)


def refusal(modelfile: Modelfile) -> Fault | None:
    """Why `ollama create` refuses the file, if it does."""
    if not (flaw := next(_flaws(modelfile), None)):
        return None
    case, place, advice = flaw
    return REFUSED.says(case=case, cause="{place}: " + _FLAWS[case][0], fix=_FLAWS[case][1]).at(place, advice=advice)


def _flaws(modelfile: Modelfile) -> Iterator[tuple[str, Place, str]]:
    if modelfile.flaw:
        yield modelfile.flaw.case, modelfile.flaw.place, ""
    if (template := modelfile.last("TEMPLATE")) and (jinja := _JINJA.search(template.value)):
        yield "jinja", template.place_of(jinja.start()), ""
    for parameter in modelfile.all("PARAMETER"):
        if parameter.key in _PARAMETERS:
            wanted, pattern = _PARAMETERS[parameter.key]
            if not re.fullmatch(pattern, parameter.value):
                yield "value", parameter.place, wanted
        elif _MEANT_AS_A_STOP.match(parameter.key):
            yield "parameter", parameter.place, "write PARAMETER stop, in small letters, once for each string"
        else:
            nearest = difflib.get_close_matches(parameter.key.lower(), _PARAMETERS, n=1)
            yield (
                "parameter",
                parameter.place,
                f"write {nearest[0]}, or remove the line" if nearest else "remove the line",
            )
    if template and (error := syntax_error(template.value)):
        yield "template", template.place_of(error.offset), error.problem
