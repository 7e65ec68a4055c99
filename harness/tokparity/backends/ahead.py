"""In a worker: encoding and decoding what will be asked for, while nothing is. So the engines work side by side."""

from __future__ import annotations

import fcntl
import select
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from tokparity.backends.protocol import Ids, unpack

_PAUSE = 0.03
_STEP = 400  # inputs for which a call that comes in has to wait


class WorkingAhead:
    """An engine, with the answers that it has given so far."""

    def __init__(self, engine: Any, texts: list[str], sequences: list[Ids], decodes_texts: bool, core: str) -> None:
        """`core` is a file to lock, so that this work leaves a core to that which is waited for."""
        self._engine, self._core, self.is_working = engine, core, True
        self._answers: dict[str, dict[Any, Any]] = {"encode_packed": {}, "decode": {}}
        self._left = self._steps(texts, sequences, decodes_texts)

    def work_until_asked(self, requests: IO[bytes]) -> None:
        with suppress(OSError), Path(self._core).open("w") as core:
            pause = 0.0
            while self.is_working and not select.select([requests], [], [], pause)[0]:
                pause = _PAUSE
                with suppress(BlockingIOError):
                    fcntl.flock(core, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    pause = 0.0
                    next(self._left, None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def encode_packed(self, texts: list[str], wrap: bool) -> Any:
        return self._engine.encode_packed(texts, wrap) if wrap else self._once("encode_packed", texts)

    def decode(self, sequences: list[Ids], skip_special: bool) -> Any:
        return self._engine.decode(sequences, skip_special) if skip_special else self._once("decode", sequences)

    def _once(self, method: str, inputs: list[Any]) -> Any:
        known = self._answers[method]
        new = [item for item in inputs if item not in known]
        answers = getattr(self._engine, method)(new, False) if new else []
        if len(answers) != len(new):
            raise ValueError(f"{len(answers)} answers to {len(new)} inputs")
        fresh = dict(zip(new, answers))  # noqa: B905 (a worker may be an older Python)
        if self.is_working:  # and no longer, as a sweep has millions
            known.update(fresh)
        return [fresh[item] if item in fresh else known[item] for item in inputs]

    def _steps(self, texts: list[str], sequences: list[Ids], decodes_texts: bool) -> Iterator[None]:
        with suppress(BaseException):  # a panic in Rust too: the call that asks for it reports it
            for start in range(0, len(texts), _STEP):
                encoded = self._once("encode_packed", texts[start : start + _STEP])
                self._once("decode", list(map(unpack, encoded)) if decodes_texts else [])
                yield
            for start in range(0, len(sequences), _STEP):
                self._once("decode", sequences[start : start + _STEP])
                yield
        self.is_working = False
