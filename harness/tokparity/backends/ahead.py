"""In a worker: encoding and decoding inputs before they are asked for, so that engines work side by side."""

from __future__ import annotations

import select
from collections.abc import Iterable
from typing import IO, Any

from tokparity.backends.protocol import Ids, unpack

_STEP = 20_000  # characters or ids; a call that comes in has to wait for about this many
_COST_OF_AN_INPUT = 40  # what an engine spends on each input apart from its length, in characters


class WorkingAhead:
    """Stands in for an engine's adapter, and spends idle time on the inputs that it has been told to expect."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        # Both have an entry for each method. The inner dict of `_expected` is an ordered set.
        self._expected: dict[str, dict[Any, None]] = {"encode_packed": {}, "decode": {}}
        self._answers: dict[str, dict[Any, Any]] = {"encode_packed": {}, "decode": {}}
        self._decodes_texts = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def expect(self, texts: list[str], sequences: list[Ids], decodes_texts: bool) -> None:
        """Take note of texts to encode and ids to decode. With `decodes_texts`, the texts' ids are decoded too."""
        self._expected["encode_packed"].update(dict.fromkeys(texts))
        self._expected["decode"].update(dict.fromkeys(sequences))
        self._decodes_texts = decodes_texts

    def encode_packed(self, texts: list[str], wrap: bool) -> Any:
        return self._engine.encode_packed(texts, wrap) if wrap else self._answer("encode_packed", texts)

    def decode(self, sequences: list[Ids], skip_special: bool) -> Any:
        return self._engine.decode(sequences, skip_special) if skip_special else self._answer("decode", sequences)

    def work_until_asked(self, requests: IO[bytes]) -> None:
        """Work on the expected inputs until none is left, or a call can be read from `requests`."""
        for method, expected in self._expected.items():
            while expected and not select.select([requests], [], [], 0)[0]:
                try:
                    self._work_on(method, _next_step(expected))
                except BaseException:  # a panic in Rust too; the call that asks for this input will report it
                    expected.clear()

    def _work_on(self, method: str, inputs: list[Any]) -> None:
        answers = self._answer(method, inputs)
        self._answers[method].update(zip(inputs, answers))  # noqa: B905 (a worker may be an older Python)
        if method == "encode_packed" and self._decodes_texts:
            self._expected["decode"].update(dict.fromkeys(map(unpack, answers)))

    def _answer(self, method: str, inputs: list[Any]) -> list[Any]:
        """Hand out the answers that are ready, each only once, and ask the engine for the rest."""
        ready, expected = self._answers[method], self._expected[method]
        missing = [text_or_ids for text_or_ids in inputs if text_or_ids not in ready]
        computed = getattr(self._engine, method)(missing, False) if missing else []
        if len(computed) != len(missing):
            raise ValueError(f"{len(computed)} answers to {len(missing)} inputs")
        ready.update(zip(missing, computed))  # noqa: B905
        answers = [ready[text_or_ids] for text_or_ids in inputs]
        for text_or_ids in inputs:
            ready.pop(text_or_ids, None)
            expected.pop(text_or_ids, None)
        return answers


def _next_step(inputs: Iterable[Any]) -> list[Any]:
    step = []
    size = 0
    for text_or_ids in inputs:
        step.append(text_or_ids)
        size += len(text_or_ids) + _COST_OF_AN_INPUT
        if size >= _STEP:
            break
    return step
