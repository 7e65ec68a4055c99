"""An export or a merge says what its source says."""

from tokparity.cache.keys import Reads
from tokparity.checks.files import exports
from tokparity.checks.uses import has_infill_tokens
from tokparity.plugin import Findings, InapplicableError, Model, check


@check("export.onnx")
def test_genai_config_has_the_models_ids(model: Model, found: Findings) -> None:
    """genai_config.json of ONNX Runtime GenAI has one number for each token, and the stops and ids of the model."""
    ids = exports.genai_ids(model)
    found.inputs = len(ids) or 1
    found.extend(list(exports.unreadable_genai_ids(model, ids)) or exports.differing_genai_ids(model, ids))


@check("export.infill")
def test_infill_keys_name_no_words(model: Model, found: Findings) -> None:
    """A GGUF of a model with no tokens for code infill does not name ordinary words as such tokens."""
    keys = exports.infill_keys(model)
    if not keys or has_infill_tokens(model.vocabulary):
        raise InapplicableError("the GGUF names no infill tokens, or special.infill compares them")
    found.inputs = len(keys)
    found.extend(exports.ordinary_infill_tokens(model, keys))


@check("export.tied", reads=Reads.RELEASE | Reads.WEIGHTS)
def test_tied_matrices_are_equal(model: Model, found: Findings) -> None:
    """If config.json ties the output matrix to the input embeddings, a stored output matrix is a copy of them."""
    tie = exports.tie_setting(model)
    if exports.matrices_differ(model):
        found.add(exports.TrainedOutputTied(place=tie.place, output=model.release.matrices["output"].place))
    found.inputs = 1
