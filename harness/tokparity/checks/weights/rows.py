"""Telling from a few rows of the output matrix whether a stop token was ever trained."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any

from tokparity.core.results import Blame, Place

if TYPE_CHECKING:
    from numpy.typing import NDArray

RowReader = Callable[[Sequence[int]], "NDArray[Any]"]  # it returns the rows of these ids as floats, in this order

_MOST_ADDED_ROWS = 256  # rows are compared with this many added tokens from each end of the list
_BLOCKS = 4  # ordinary rows are sampled in blocks, since each block is one read
_BLOCK_ROWS = 64
# These are fractions of the median distance of an ordinary row from the mean row.
_SAME = 1e-3
_NEAR_ANOTHER = 0.04  # unused rows are 0.02 apart, and trained stop tokens are 0.2 or more from any other
_NEAR_MEAN = 0.15  # resize_token_embeddings gives 0.04, and trained stop tokens have 0.38 or more


class Symptom(Enum):
    """How a row shows that it was not trained. Each value completes the words "the row is"."""

    ZERO = "zero"
    COPY = "a copy of another"
    NEAR_ANOTHER = "almost the same as another"
    NEAR_MEAN = "almost the mean of all rows, as a newly added row is"

    @property
    def is_exact(self) -> bool:
        """Whether it holds for any token's row, and can still be seen after quantizing to a few bits."""
        return self in (Symptom.ZERO, Symptom.COPY)


@dataclass(frozen=True)
class UntrainedRow:
    """A token whose row looks untrained. `like` is the token whose row it resembles, if that is the symptom."""

    id: int
    symptom: Symptom
    like: int | None = None


def untrained_rows(
    read: RowReader, row_count: int, *, token_ids: Iterable[int], added_ids: Collection[int]
) -> list[UntrainedRow]:
    """Return those of `token_ids` whose rows look untrained. `read` is called once, for a few hundred rows.

    Tokens that training never saw all get the same gradient, so their rows end up together. Each row is therefore
    compared with those of the added tokens and with the last row, which is often padding. Only stop tokens in the
    output matrix can be judged by nearness: the rows of tokens that a model only reads may lie as close, and work.
    """
    import numpy as np

    judged = sorted({token_id for token_id in token_ids if token_id < row_count})
    if not judged:
        return []
    added = sorted(token_id for token_id in added_ids if token_id < row_count)
    peer_ids = sorted({*judged, *added[:_MOST_ADDED_ROWS], *added[-_MOST_ADDED_ROWS:], row_count - 1})
    ordinary_ids = sorted(set(_sampled_ids(row_count)).difference(added_ids, peer_ids))
    if not ordinary_ids:
        return []
    peers, ordinary = np.split(read([*peer_ids, *ordinary_ids]), [len(peer_ids)])
    mean = ordinary.mean(axis=0)
    spread = float(np.median(np.linalg.norm(ordinary - mean, axis=1)))

    untrained = []
    for token_id in judged:
        position = peer_ids.index(token_id)
        row = peers[position]
        distances = np.nan_to_num(np.linalg.norm(peers - row, axis=1), nan=np.inf)
        distances[position] = np.inf
        nearest = int(distances.argmin())
        if np.linalg.norm(row) <= _SAME * spread:
            untrained.append(UntrainedRow(token_id, Symptom.ZERO))
        elif distances[nearest] <= _SAME * spread:
            untrained.append(UntrainedRow(token_id, Symptom.COPY, peer_ids[nearest]))
        elif np.linalg.norm(row - mean) < _NEAR_MEAN * spread:
            untrained.append(UntrainedRow(token_id, Symptom.NEAR_MEAN))
        elif distances[nearest] < _NEAR_ANOTHER * spread:
            untrained.append(UntrainedRow(token_id, Symptom.NEAR_ANOTHER, peer_ids[nearest]))
    return untrained


def blame_for_weights(place: Place) -> Blame:
    """A GGUF may have inherited a fault of its weights, or have got it from quantizing."""
    return "unknown" if place.converted else "model"


def _sampled_ids(count: int) -> list[int]:
    """Sample ids away from both ends of the vocabulary, where the bytes, the added tokens and the padding are."""
    starts = (count * block // (_BLOCKS + 1) for block in range(1, _BLOCKS + 1))
    return [token_id for start in starts for token_id in range(start, min(count, start + _BLOCK_ROWS))]
