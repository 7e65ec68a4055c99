"""Sharing results among the GGUFs of one entry that differ only in their weights, for the length of a run.

A check that does not read weights sees a GGUF only through its header. So two files get the same result when their
headers are equal, apart from the files' names and the few keys that a quantiser writes about itself.
"""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from tokparity.cache.keys import header_digest
from tokparity.cache.store import Result
from tokparity.config.plan import Plan
from tokparity.core.memo import remembered
from tokparity.core.results import Overview, Place
from tokparity.core.storage import digest
from tokparity.facts.model import Model
from tokparity.facts.texts import replayed_examples
from tokparity.release.gguf.header import INT32, STRING, UINT32, GgufHeader

_UINT16 = 2
# The keys that a quantiser writes, with their usual types. With another type, an engine may refuse the file.
_OF_THE_QUANTISER = {
    r"general\.(file_type|quantization_version)": (UINT32,),
    r"quantize\.imatrix\.\w+": (STRING, UINT32, INT32),
    r"split\.(no|count|tensors\.count)": (_UINT16, INT32),
}
_SharedResults = dict[tuple[str, str], tuple[str, Result]]  # by likeness and cell: a file's name, and its result


def get(model: Model, cell: str) -> Result | None:
    """Return the result that another quantisation had in this cell, with this one's name in its places."""
    header, shared = model.release.gguf, _shared_results(model)
    if not (header and shared) or (_likeness(model), cell) not in shared:
        return None
    name, result = shared[_likeness(model), cell]
    renamed: Result = _renamed(result, name, header.name)
    return renamed


def put(model: Model, cell: str, result: Result, *, reads_another_gguf: bool) -> None:
    """Offer a result to the other quantisations, unless it has this file's name where that cannot be swapped."""
    header = model.release.gguf
    if not header:
        return
    # Another GGUF, such as the earlier release's, may have the same name.
    rest = result if reads_another_gguf else _renamed(result, header.name, "")
    if not mentions(rest, header.name):
        _shared_results(model)[_likeness(model), cell] = header.name, result


def mentions(result: Result, text: str) -> bool:
    """Tell whether any field of a result, however deep, holds this text."""
    return any(text in string for string in _strings_in(result))


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings_in(list(value.items()))
    elif isinstance(value, list | tuple | set | frozenset):
        for part in value:
            yield from _strings_in(part)
    elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        yield from _strings_in(list(vars(value).values()))


def _renamed(value: Any, old: str, new: str) -> Any:
    """Copy a result, with the GGUF's name changed in each Place and in the table of special tokens."""
    if isinstance(value, Place):
        return dataclasses.replace(value, file=new) if value.converted and value.file == old else value
    if isinstance(value, Overview):
        tokens = {new if name == old else name: view for name, view in value.tokens.items()}
        return value.model_copy(update={"tokens": tokens})
    if type(value) in (list, tuple):
        return type(value)(_renamed(part, old, new) for part in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return dataclasses.replace(value, **{name: _renamed(getattr(value, name), old, new) for name in names})
    return value


@remembered
def _by_entry(plan: Plan) -> dict[str, _SharedResults]:
    return {}


def _shared_results(model: Model) -> _SharedResults:
    """Only one entry's results are kept at a time, so memory does not grow with the number of entries."""
    by_entry = _by_entry(model.plan)
    if model.entry.name not in by_entry:
        by_entry.clear()
    return by_entry.setdefault(model.entry.name, {})


@remembered
def _likeness(model: Model) -> str:
    """Return a digest that is equal for GGUFs that no check of their headers can tell apart."""
    header = model.release.gguf
    assert header
    return digest(
        header_digest(header, lambda key: not _is_the_quantisers(header, key)),
        header.embedding_rows,
        header.missing_parts,
        [(repr(modelfile), modelfile.is_for(header.name)) for modelfile in model.release.modelfiles],
        replayed_examples(model),
    )


def _is_the_quantisers(header: GgufHeader, key: str) -> bool:
    stored_type = header.stored_type(key)[0]
    return any(re.fullmatch(pattern, key) and stored_type in types for pattern, types in _OF_THE_QUANTISER.items())
