"""A Modelfile that Ollama accepts, and that has something to compare with the release."""

import re
from collections.abc import Iterator

from tokparity.checks.modelfile.stops import stop_faults
from tokparity.checks.modelfile.template import template_faults
from tokparity.codes import FAIL, Code, Finding
from tokparity.errors import InapplicableError, UnavailableError
from tokparity.facts.model import Model
from tokparity.release.modelfile import Modelfile

_JINJA = re.compile(r"\{%[-+]?\s*(if|for|set|macro)\b")
_MEANT_AS_A_STOP = re.compile("stop|eos", re.IGNORECASE)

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
    "parameter": ("Ollama has no such parameter", "write PARAMETER stop, in small letters, once for each string"),
}


def modelfiles(model: Model) -> tuple[Modelfile, ...]:
    if not (found := model.release.modelfiles):
        raise InapplicableError("the release has no Modelfile")
    if not any(refusal(one) or one.last("TEMPLATE") or one.stops for one in found):
        raise UnavailableError(f"{found[0].file} leaves the template and stop strings to Ollama: add --backend ollama")
    return found


def modelfile_faults(model: Model, modelfile: Modelfile) -> Iterator[Finding]:
    if finding := refusal(modelfile):
        yield finding
        return
    if (template := modelfile.last("TEMPLATE")) and not modelfile.last("RENDERER"):  # which takes its place
        yield from template_faults(model, template)
    yield from stop_faults(model, modelfile)


def refusal(modelfile: Modelfile) -> Finding | None:
    flaws = [(flaw.case, flaw.place)] if (flaw := modelfile.flaw) else []
    if (template := modelfile.last("TEMPLATE")) and (jinja := _JINJA.search(template.value)):
        flaws.append(("jinja", template.place_of(jinja.start())))
    others = (one for one in modelfile.all("PARAMETER") if one.key != "stop")
    flaws += [("parameter", one.place) for one in others if _MEANT_AS_A_STOP.match(one.key)]
    if not flaws:
        return None
    case, place = flaws[0]
    return REFUSED.says(case=case, cause="{place}: " + _FLAWS[case][0], fix=_FLAWS[case][1]).at(place)
