"""Setting an engine to work on the bulk inputs as soon as it has loaded, long before their checks come up."""

from collections.abc import Iterable
from contextlib import suppress

from tokparity.backends.process import own_cores
from tokparity.checks.parity.decoding import id_packs, id_sequences
from tokparity.facts.model import Model
from tokparity.facts.texts import text_inputs
from tokparity.inputs.packing import Inputs
from tokparity.plugin.cell_cache import CellCache
from tokparity.plugin.declaring import CellKey

_BULK = _, _DECODING, _ROUND_TRIP = "parity.text", "parity.decode", "roundtrip.text"
_FEWEST_TOKENS = 5000  # below this there is nothing to wait for


def work_ahead(model: Model, backend: str, cells: Iterable[CellKey]) -> None:
    """`cells` are those of the model that this run has chosen."""
    with suppress(Exception):  # the checks report it
        if own_cores() == 1 or model.vocabulary.size < _FEWEST_TOKENS:
            return
        own = (cell for cell in cells if cell.backend == backend and cell.check.id in _BULK and not cell.lacks)
        wanted = {cell.check.id for cell in own if not CellCache(cell, model).is_known}
        if wanted:
            inputs = text_inputs(model) if wanted - {_DECODING} else Inputs()
            sequences = [*id_packs(model), *id_sequences(model)] if _DECODING in wanted else []
            model.backend(backend).work_ahead([*inputs.singles, *inputs.packs], sequences, _ROUND_TRIP in wanted)
