"""Ollama runs a Modelfile's template and stop strings in place of the release's, so they must say the same."""

from tokparity.cache.keys import Reads
from tokparity.checks.modelfile import checkable_modelfiles, refusal
from tokparity.checks.modelfile.choice import engine_versions, faults_of_template
from tokparity.checks.modelfile.stops import early_stop_faults, missing_stop_faults, useless_stop_faults
from tokparity.plugin import Findings, Model, check


@check("chat.modelfile", reads=Reads.RELEASE | Reads.MODELFILES, depends_on=engine_versions)
def test_modelfile_fits_the_release(model: Model, found: Findings) -> None:
    """A Modelfile's TEMPLATE writes the chat template's special tokens, and its stop strings end only the turn."""
    for modelfile in checkable_modelfiles(model):
        found.inputs += 1
        if fault := refusal(modelfile):
            found.add(fault)
            continue
        found.extend(faults_of_template(model, modelfile))
        found.extend(early_stop_faults(model, modelfile))
        found.extend(missing_stop_faults(model, modelfile))
        found.extend(useless_stop_faults(model, modelfile))
