"""Ollama runs a Modelfile's template and stop strings in place of the release's, so they must say the same."""

from tokparity.cache.keys import Reads
from tokparity.checks.modelfile import checkable_modelfiles, refusal
from tokparity.checks.modelfile.stops import (
    early_stop_faults,
    missing_stop_faults,
    stop_rule_version,
    useless_stop_faults,
)
from tokparity.checks.modelfile.template import missing_tools, template_faults
from tokparity.plugin import Findings, Model, check


@check("chat.modelfile", reads=Reads.RELEASE | Reads.MODELFILES, depends_on=stop_rule_version)
def test_modelfile_fits_the_release(model: Model, found: Findings) -> None:
    """A Modelfile's TEMPLATE writes the chat template's special tokens, and its stop strings end only the turn."""
    for modelfile in checkable_modelfiles(model):
        found.inputs += 1
        if fault := refusal(modelfile):
            found.add(fault)
            continue
        template = modelfile.last("TEMPLATE")
        if template and not modelfile.last("RENDERER"):  # a renderer takes the template's place
            found.extend(template_faults(model, template))
            if not modelfile.last("PARSER"):  # a parser of Ollama's own brings support for tools with it
                found.extend(missing_tools(model, template))
        found.extend(early_stop_faults(model, modelfile))
        found.extend(missing_stop_faults(model, modelfile))
        found.extend(useless_stop_faults(model, modelfile))
