"""The quantisations of one model against each other, where there is no source to compare them with."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from tokparity.checks.files import require_readable
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, WARN, Fault, Fix, Sample
from tokparity.core.memo import remembered
from tokparity.core.results import Edit, Status
from tokparity.facts.model import Model
from tokparity.facts.roles import is_used
from tokparity.facts.turns import known_turn_end
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader

_QUANTISATION = re.compile(r"(?:^|[-_.])(?:UD[-_])?(?:[IT]?Q\d\w*|B?FP?(?:16|32)|MXFP4\w*)(?=[-.]|$)", re.IGNORECASE)
_SHAPE_KEYS = ("embedding_length", "block_count")
# Another value of one of these changes prompts or replies. For the other keys, that depends on the engine.
_DECISIVE = (gguf.KIND, gguf.PRE, gguf.TOKENS, gguf.MERGES, gguf.TEMPLATE)
_DECISIVE_IF_SET = (gguf.ROLE_KEYS["bos"], gguf.add_key("bos"), gguf.add_key("eos"), gguf.TOKEN_TYPES, gguf.SCORES)
_MOST_ITEM_EDITS = 1000


class SiblingsDiffer(Fault, code="gguf-siblings-differ", grade=FAIL):
    """A quantisation has other tokenizer keys than the other quantisations of the same model."""

    hurts = "Users of that quantisation get other prompts, or other ends of replies, than users of the rest."
    advice = (
        "Check the model that the set was made from, with the set's folder as --gguf. "
        "Without that, `tokparity fix` on that folder gives the odd one the values of a clear majority."
    )

    keys: tuple[str, ...]
    others: Sample  # the names of the files that have another value for the first key

    def listed_keys(self) -> str:
        return ", ".join(self.keys)

    def values(self) -> dict[str, object]:
        return {"keys": self.keys}


class OutvotedBySiblings(SiblingsDiffer):
    majority_edits: tuple[Edit, ...]

    def summary(self) -> str:
        return f"{self.place.file} is the odd one out among the quantisations: it differs in {self.listed_keys()}"

    def cause(self) -> str:
        return f"{self.place.file} has another {self.listed_keys()} than {self.others}, which agree with each other"

    def proposed_fix(self) -> Fix:
        text = f"unless this file is the one that was corrected, copy {self.listed_keys()} from {self.others.first[0]}"
        return Fix(text, self.majority_edits)


class SiblingsHaveNoMajority(SiblingsDiffer):
    def summary(self) -> str:
        return f"the quantisations of one model differ in {self.listed_keys()}"

    def cause(self) -> str:
        return (
            f"{self.place.file} has another {self.listed_keys()} than {self.others}, "
            "and no majority shows which is right"
        )

    def proposed_fix(self) -> Fix:
        return Fix(f"to see whether {self.place.file} is the wrong one, check their source with their folder as --gguf")

    def values(self) -> dict[str, object]:
        return {"case": "no-majority", "keys": self.keys}


@dataclass(frozen=True)
class Quantisation:
    """What is kept of a GGUF's header, which is too large to keep whole for each file of a set."""

    row: Row
    name: str
    network: tuple[object, ...]  # its architecture and shape
    titles: frozenset[str]  # what its file name and its metadata call the model
    digests: dict[str, bytes]  # of its tokenizer keys
    stops: frozenset[int]

    def is_sibling_of(self, other: "Quantisation") -> bool:
        """Tell whether the two are different files of the same model."""
        return self.row != other.row and self.network == other.network and bool(self.titles & other.titles)


Opponents = dict[str, list[Quantisation]]  # by tokenizer key, the siblings that have another value


@dataclass(frozen=True)
class KeyVotes:
    """The tokenizer keys on which one quantisation is not with the majority."""

    lost: Opponents  # more than half of the files agree on another value
    tied: Opponents  # no value has more than half of the files


def sibling_rows(plan: Plan, row: Row) -> list[Row]:
    """List the rows of this row's entry, if it has several GGUFs and no source."""
    if row.entry.hf:
        return []
    rows = [other for other in plan.rows_named(row.entry.name) if other.gguf]
    return rows if len(rows) > 1 else []


def siblings_of(model: Model) -> list[Quantisation]:
    """List the entry's other GGUFs of the same model. Raises InapplicableError if there are none."""
    require_readable(model.release)
    this_file = _quantisation_of(model)
    siblings = [other for other in _quantisations(model.plan, model.entry.name) if this_file.is_sibling_of(other)]
    if not siblings:
        raise InapplicableError("the other GGUFs are of other models")
    return siblings


def vote_on_keys(model: Model, siblings: list[Quantisation]) -> KeyVotes:
    """Let the model's GGUF and its siblings vote on the value of each tokenizer key."""
    this_file = _quantisation_of(model)
    voters = [this_file, *siblings]
    votes = KeyVotes(lost={}, tied={})
    for key in sorted({key for voter in voters for key in voter.digests}):
        digest = this_file.digests.get(key)
        commonest, count = Counter(voter.digests.get(key) for voter in voters).most_common(1)[0]
        if 2 * count <= len(voters):
            votes.tied[key] = [sibling for sibling in siblings if sibling.digests.get(key) != digest]
        elif commonest != digest:
            votes.lost[key] = [sibling for sibling in siblings if sibling.digests.get(key) == commonest]
    return votes


def odd_one_out(model: Model, lost: Opponents) -> Fault:
    return OutvotedBySiblings(
        place=model.release.require_gguf().place(),
        grade=_grade(model, lost),
        keys=tuple(lost),
        others=_first_opponents(lost),
        majority_edits=_majority_edits(model, lost),
    )


def no_majority(model: Model, tied: Opponents) -> Fault:
    place = model.release.require_gguf().place()
    return SiblingsHaveNoMajority(
        place=place, grade=_grade(model, tied), keys=tuple(tied), others=_first_opponents(tied)
    )


def _first_opponents(opponents: Opponents) -> Sample:
    first_key = next(iter(opponents))
    return Sample.of(sibling.name for sibling in opponents[first_key])


def _grade(model: Model, opponents: Opponents) -> Status:
    return FAIL if any(_is_decisive(model, key, siblings[0]) for key, siblings in opponents.items()) else WARN


def _is_decisive(model: Model, key: str, other: Quantisation) -> bool:
    """Tell whether the difference in this key changes prompts or replies in every engine."""
    this_file = _quantisation_of(model)
    if key in gguf.STOP_KEYS:
        turn_end = known_turn_end(model)
        both_end_turns = turn_end and turn_end.id in this_file.stops & other.stops
        return this_file.stops != other.stops and not both_end_turns
    if key == gguf.ROLE_KEYS["bos"] and not is_used(model, "bos"):
        return False
    return key in _DECISIVE or (key in _DECISIVE_IF_SET and key in this_file.digests and key in other.digests)


def _majority_edits(model: Model, lost: Opponents) -> tuple[Edit, ...]:
    """Make the edits that give the GGUF the majority's values, unless they would keep it from ending its turns."""
    header = model.release.require_gguf()
    values = {
        key: model.plan.release_of(siblings[0].row).require_gguf().metadata.get(key) for key, siblings in lost.items()
    }
    turn_end = known_turn_end(model)
    if turn_end and gguf.TEMPLATE not in values:
        stops_before = [header.metadata.get(key) for key in gguf.STOP_KEYS]
        stops_after = [(header.metadata | values).get(key) for key in gguf.STOP_KEYS]
        loses_its_eos = stops_before[0] == turn_end.id and stops_after[0] != turn_end.id
        loses_its_stop = turn_end.id in stops_before and turn_end.id not in stops_after
        if loses_its_eos or loses_its_stop:
            return ()
    return tuple(edit for key, value in values.items() for edit in _edits_of_key(header, key, value))


def _edits_of_key(header: GgufHeader, key: str, value: Any) -> list[Edit]:
    if value is None:
        return [header.place(key).removed()]
    if not isinstance(value, list) or len(value) <= _MOST_ITEM_EDITS:
        return [header.place(key).set_to(value)]
    # A long list is changed only item by item, since every edit is stored in the report.
    stored = header.array(key)
    if len(stored) != len(value):
        return []
    differing = [index for index in range(len(value)) if value[index] != stored[index]]
    if len(differing) > _MOST_ITEM_EDITS:
        return []
    return [header.place(key, index).set_to(value[index]) for index in differing]


def _quantisation_of(model: Model) -> Quantisation:
    return next(file for file in _quantisations(model.plan, model.entry.name) if file.row.name == model.name)


@remembered
def _quantisations(plan: Plan, entry_name: str) -> list[Quantisation]:
    """Summarise each GGUF of an entry. A file that cannot be read is left out, and its own row says why."""
    quantisations = []
    for row in plan.rows_named(entry_name):
        if header := plan.release_of(row).gguf:
            quantisations.append(_summarised(row, header))
    return quantisations


def _summarised(row: Row, header: GgufHeader) -> Quantisation:
    metadata = header.metadata
    architecture = metadata.get(gguf.ARCHITECTURE)
    stem = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", header.name, flags=re.IGNORECASE)
    titles = {f"file {_QUANTISATION.sub('', stem).lower()}", f"name {metadata.get('general.name')}"}
    return Quantisation(
        row=row,
        name=row.member.name if row.member else header.name,
        network=(architecture, *(metadata.get(f"{architecture}.{key}") for key in _SHAPE_KEYS)),
        titles=frozenset(titles - {"name None"}),  # having no name is nothing in common
        digests={key: _digest(header, key) for key in header.encoded if key.startswith("tokenizer.")},
        stops=frozenset(metadata[key] for key in gguf.STOP_KEYS if key in metadata),
    )


def _digest(header: GgufHeader, key: str) -> bytes:
    value = header.metadata[key]
    # Converters store one number under different types, which is no difference.
    data = header.encoded[key] if isinstance(value, list) else ascii(value).encode()
    return hashlib.sha256(data).digest()
