"""Ollama runs a Modelfile's template and stop strings in place of the release's, so they must say the same."""

from tokparity.cache.keys import Reads
from tokparity.checks.modelfile.faults import modelfile_faults, modelfiles
from tokparity.checks.modelfile.stops import stop_rule_version
from tokparity.plugin import Findings, Model, check


@check("chat.modelfile", reads=Reads.RELEASE | Reads.MODELFILES, depends_on=stop_rule_version)
def test_modelfile_fits_the_release(model: Model, found: Findings) -> None:
    """A Modelfile's TEMPLATE writes the chat template's special tokens, and its stop strings end only the turn."""
    for modelfile in modelfiles(model):
        found.inputs += 1
        found.extend(modelfile_faults(model, modelfile))
