"""A probe's weights. With attention and MLP zeroed, the embeddings and the output head are a next-token table."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokparity.backends.protocol import Ids

# Far enough ahead that no temperature or repetition penalty changes the choice.
_LOGIT = 200.0


@dataclass(frozen=True)
class Table:
    """Each token's successor. Every other token is followed by `filler`, and so is the filler itself."""

    successors: dict[int, int]
    filler: int
    rows: int

    def width(self, multiple: int) -> int:
        return -(-(len(self.successors) + 1) // multiple) * multiple

    def matrices(self, width: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The embeddings and the output head."""
        embeddings, head = np.zeros((2, self.rows, width), np.float16)
        weight = _LOGIT / width**0.5  # RMS norm scales a one-hot vector up by the root of its width
        embeddings[:, 0] = 1
        # Where a setting forbids the scripted token, the filler comes next, rather than token 0.
        head[self.filler] = weight / 4
        head[self.filler, 0] = weight
        for state, (token, successor) in enumerate(self.successors.items(), start=1):
            embeddings[token, [0, state]] = 0, 1
            head[successor, state] = weight
        return embeddings, head


def plan_tables(scripts: list[Ids], filler: int, rows: int) -> list[tuple[Table, list[int]]]:
    """As few tables as will do, each with the indexes of its scripts. No script may repeat a token."""
    groups: list[tuple[dict[int, int], list[int]]] = []
    for index, script in enumerate(scripts):
        steps = dict(itertools.pairwise((*script, filler)))
        group = next((g for g in groups if all(g[0].get(token, to) == to for token, to in steps.items())), None)
        if group is None:
            groups.append(group := ({}, []))
        group[0].update(steps)
        group[1].append(index)
    return [(Table(successors, filler, rows), indexes) for successors, indexes in groups]
