"""The GGUFs of one entry that differ only in their weights share their results, for the length of a run.

Checks and engines see a GGUF only through its header, with no tensors. So two files are twins when all that can be
seen of them is equal, apart from their names and the few keys that a quantiser writes about itself.
"""

import json
import re
from typing import Any

from tokparity.cache.contents import header_digest
from tokparity.cache.store import Result
from tokparity.config.plan import Plan
from tokparity.core.memo import remembered
from tokparity.core.storage import digest
from tokparity.facts.model import Model
from tokparity.facts.texts import replayed_examples
from tokparity.release.gguf.header import INT32, STRING, UINT32, GgufHeader

_UINT16 = 2
# With another type, an engine may refuse the file.
_OF_THE_QUANTISER = {
    r"general\.(file_type|quantization_version)": (UINT32,),
    r"quantize\.imatrix\.\w+": (STRING, UINT32, INT32),
    r"split\.(no|count|tensors\.count)": (_UINT16, INT32),
}
_NOT_OUR_WORDS = ("text", "expected", "actual", "expected_pieces", "actual_pieces", "chat", "edits")

_Kept = dict[tuple[str, str], tuple[str, Result]]  # by likeness and check: the file's name, and what it came to


def get(model: Model, check: str) -> Result | None:
    if not (header := model.release.gguf) or not (kept := _kept(model)):
        return None
    if not (found := kept.get((_likeness(model), check))):
        return None
    return Result.model_validate(_renamed(found[1].model_dump(), found[0], header.name))


def put(model: Model, check: str, result: Result, *, names_another: bool) -> None:
    """A result that gives the file's name is shared only if those letters can mean nothing else in it."""
    if not (header := model.release.gguf):
        return
    name = header.name
    is_plain = name.lower().endswith(".gguf") and name.isprintable() and not {'"', "\\"} & set(name)
    is_distinct = is_plain and not names_another and name not in repr((model.release.modelfiles, model.entry.golden))
    if is_distinct or (is_plain and name not in json.dumps(result.model_dump(), ensure_ascii=False)):
        _kept(model)[_likeness(model), check] = name, result


@remembered
def _by_entry(plan: Plan) -> dict[str, _Kept]:
    return {}


def _kept(model: Model) -> _Kept:
    """One entry's at a time, so memory does not grow with their number."""
    if model.entry.name not in (by_entry := _by_entry(model.plan)):
        by_entry.clear()
    return by_entry.setdefault(model.entry.name, {})


@remembered
def _likeness(model: Model) -> str:
    header, modelfiles = model.release.gguf, model.release.modelfiles
    assert header
    return digest(
        header_digest(header, lambda key: not _is_the_quantisers(header, key)),
        header.embedding_rows,
        header.missing_parts,
        [(repr(one), one.is_for(header.name)) for one in modelfiles],
        replayed_examples(model),
    )


def _is_the_quantisers(header: GgufHeader, key: str) -> bool:
    usual = (types for pattern, types in _OF_THE_QUANTISER.items() if re.fullmatch(pattern, key))
    return header.stored_type(key)[0] in next(usual, ())


def _renamed(value: Any, old: str, new: str) -> Any:
    match value:
        case str() if old in value:
            return value.replace(old, new)
        case dict():
            items = value.items()
            return {_renamed(k, old, new): v if k in _NOT_OUR_WORDS else _renamed(v, old, new) for k, v in items}
        case list() | tuple():
            return [_renamed(item, old, new) for item in value]
    return value
