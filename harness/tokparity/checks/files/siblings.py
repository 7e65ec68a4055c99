"""The quantisations of one model against each other, where there is no source to compare them with."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokparity.codes import Code
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, WARN, Fault, Sample
from tokparity.core.memo import remembered
from tokparity.core.results import Edit
from tokparity.facts.model import Model
from tokparity.facts.turns import known_turn_end
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader

_QUANTISATION = re.compile(r"(?:^|[-_.])(?:UD[-_])?(?:[IT]?Q\d\w*|B?FP?(?:16|32)|MXFP4\w*)(?=[-.]|$)", re.IGNORECASE)
_SHAPE_KEYS = ("embedding_length", "block_count")
# Another value of one of these changes prompts or replies. For the other keys, that depends on the engine.
_DECISIVE = (gguf.KIND, gguf.PRE, gguf.TOKENS, gguf.MERGES, gguf.TEMPLATE)
_DECISIVE_IF_SET = (gguf.ROLE_KEYS["bos"], gguf.add_key("bos"), gguf.add_key("eos"), gguf.TOKEN_TYPES, gguf.SCORES)
_MOST_ITEM_EDITS = 1000

DIFFERS = Code("gguf-siblings-differ", FAIL, "conversion", values="keys").says(
    meaning="A quantisation has other tokenizer keys than the other quantisations of the same model.",
    summary="{place.file} is the odd one out among the quantisations: it differs in {keys}",
    cause="{place.file} has another {keys} than {others}, which agree with each other",
    fix="unless this file is the one that was corrected, copy {keys} from {others.first[0]}",
    hurts="Users of that quantisation get other prompts, or other ends of replies, than users of the rest.",
    advice="Check the set against the model that it was made from, with `tokparity check SOURCE --gguf FOLDER`. "
    "Without that, `tokparity fix FOLDER --out NEW` gives the odd one the values of a clear majority.",
)
NO_MAJORITY = DIFFERS.says(
    case="no-majority",
    summary="the quantisations of one model differ in {keys}",
    cause="{place.file} has another {keys} than {others}, and no majority shows which is right",
    fix="check them against the model that they were made from: tokparity check SOURCE --gguf FOLDER",
)


@dataclass(frozen=True)
class Quantisation:
    """What is kept of a GGUF's header, which is too large to keep whole for each file of a set."""

    row: Row
    name: str
    network: tuple[object, ...]  # its architecture and shape
    titles: frozenset[str]  # what its file name and its metadata call the model
    digests: dict[str, bytes]  # of its tokenizer keys
    stops: frozenset[int | None]

    def is_sibling_of(self, other: "Quantisation") -> bool:
        return self.row != other.row and self.network == other.network and bool(self.titles & other.titles)


def sibling_rows(plan: Plan, row: Row) -> list[Row]:
    """The entry's rows, if it has several GGUFs and no source."""
    rows = [] if row.entry.hf else [other for other in plan.rows_named(row.entry.name) if other.gguf]
    return rows if len(rows) > 1 else []


def siblings_of(model: Model) -> list[Quantisation]:
    model.release.require_readable()
    if not (siblings := list(filter(_own(model).is_sibling_of, _quantisations(model.plan, model.entry.name)))):
        raise InapplicableError("the other GGUFs are of other models")
    return siblings


def differences_from_siblings(model: Model) -> Iterator[Fault]:
    own, siblings, header = _own(model), siblings_of(model), _header(model.plan, model.row)
    outvoted: dict[str, list[Quantisation]] = {}
    tied: dict[str, list[Quantisation]] = {}
    for key in sorted({key for file in (own, *siblings) for key in file.digests}):
        commonest, votes = Counter(file.digests.get(key) for file in (own, *siblings)).most_common(1)[0]
        if 2 * votes <= len(siblings) + 1:
            tied[key] = [file for file in siblings if file.digests.get(key) != own.digests.get(key)]
        elif commonest != own.digests.get(key):
            outvoted[key] = [file for file in siblings if file.digests.get(key) == commonest]
    for code, keys in ((DIFFERS, outvoted), (NO_MAJORITY, tied)):
        if keys:
            others = Sample.of(file.name for file in next(iter(keys.values())))
            is_decisive = any(_is_decisive(model, key, own, files[0]) for key, files in keys.items())
            edits = _edits(model, header, outvoted) if code is DIFFERS else ()
            yield code.at(header.place(), keys=list(keys), others=others).but(
                status=FAIL if is_decisive else WARN, edits=edits
            )


def _is_decisive(model: Model, key: str, own: Quantisation, other: Quantisation) -> bool:
    if key in gguf.STOP_KEYS:
        end = known_turn_end(model)
        return own.stops != other.stops and not (end and end.id in own.stops & other.stops)
    return key in _DECISIVE or (key in _DECISIVE_IF_SET and key in own.digests and key in other.digests)


def _edits(model: Model, header: GgufHeader, outvoted: dict[str, list[Quantisation]]) -> tuple[Edit, ...]:
    """An EOS that is this file's end-of-turn token is right, whatever the majority has, and so is such a stop token."""
    values = {key: _header(model.plan, files[0].row).metadata.get(key) for key, files in outvoted.items()}
    stops_now = [header.metadata.get(key) for key in gguf.STOP_KEYS]
    stops_then = [(header.metadata | values).get(key) for key in gguf.STOP_KEYS]
    end = known_turn_end(model)
    if end and gguf.TEMPLATE not in values:
        loses_its_eos = stops_now[0] == end.id != stops_then[0]
        if loses_its_eos or (end.id in stops_now and end.id not in stops_then):
            return ()
    return tuple(edit for key, value in values.items() for edit in _edits_of_key(header, key, value))


def _edits_of_key(header: GgufHeader, key: str, value: Any) -> list[Edit]:
    """A long list is changed only item by item, since every edit is stored in the report."""
    if value is None:
        return [header.place(key).removed()]
    if not isinstance(value, list) or len(value) <= _MOST_ITEM_EDITS:
        return [header.place(key).set_to(value)]
    if len(stored := header.array(key)) != len(value):
        return []
    differing = [at for at, item in enumerate(value) if item != stored[at]]
    return [header.place(key, at).set_to(value[at]) for at in differing] if len(differing) <= _MOST_ITEM_EDITS else []


def _own(model: Model) -> Quantisation:
    return next(file for file in _quantisations(model.plan, model.entry.name) if file.row.name == model.name)


def _header(plan: Plan, row: Row) -> GgufHeader:
    header = plan.release_of(row).gguf
    assert header
    return header


@remembered
def _quantisations(plan: Plan, entry_name: str) -> list[Quantisation]:
    """A file that cannot be read is left out, and its own row says why."""
    headers = ((row, plan.release_of(row).gguf) for row in plan.rows_named(entry_name))
    return [_quantisation(row, header) for row, header in headers if header]


def _quantisation(row: Row, header: GgufHeader) -> Quantisation:
    metadata = header.metadata
    architecture = metadata.get("general.architecture")
    stem = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", header.name, flags=re.IGNORECASE)
    titles = {f"file {_QUANTISATION.sub('', stem).lower()}", f"name {metadata.get('general.name')}"}
    keys = (key for key in header.encoded if key.startswith("tokenizer."))
    return Quantisation(
        row=row,
        name=row.member.name if row.member else header.name,
        network=(architecture, *(metadata.get(f"{architecture}.{key}") for key in _SHAPE_KEYS)),
        titles=frozenset(titles - {"name None"}),
        digests={key: _digest(header, key) for key in keys},
        stops=frozenset(map(metadata.get, gguf.STOP_KEYS)) - {None},
    )


def _digest(header: GgufHeader, key: str) -> bytes:
    """Converters store one number under different types, which is no difference."""
    value = header.metadata[key]
    return hashlib.sha256(header.encoded[key] if isinstance(value, list) else ascii(value).encode()).digest()
