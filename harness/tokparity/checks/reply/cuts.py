"""Stream each reply several tokens at a time, as a server does with speculative decoding."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from hypothesis import strategies

from tokparity.backends.backend import Backend
from tokparity.checks.reply import serve_all
from tokparity.checks.reply.exchanges import ServedReply, probe_for, request_for
from tokparity.checks.reply.messages import mismatches
from tokparity.checks.reply.parsers import ParserOptions, parsers_for
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import WARN, Fault, Findings, Fix
from tokparity.core.results import Example
from tokparity.facts.model import Model
from tokparity.facts.probing import require_probes
from tokparity.search.properties import Subject, Test, ViolationError

_MOST_TOKENS_IN_A_STEP = 8  # drafts are seldom longer
_CUT = "┊"


class StreamDependsOnCuts(Fault, code="stream-depends-on-cuts", grade=WARN, blame="engine"):
    """A server's streamed message changes when several tokens arrive at once."""

    hurts = "Clients that stream from a server with speculative decoding get a damaged tool call or reply now and then."
    advice = (
        "With speculative decoding, ask for such replies without streaming, or try another parser or a later version."
    )

    engine: str
    parsers: ParserOptions
    symptom: str

    def summary(self) -> str:
        return f"with speculative decoding, {self.symptom}"

    def cause(self) -> str:
        parsers = f"with {self.parsers.flags}, " if self.parsers.flags else ""
        return f"{parsers}it reads this reply one token at a time, and misreads it when it is cut at each {_CUT}"

    def proposed_fix(self) -> Fix:
        return Fix(f"with speculative decoding, do not stream such replies, or try a later {self.engine}")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine}


def step_lengths() -> strategies.SearchStrategy[list[int]]:
    """Draw how many tokens each step of a stream has. The list is repeated for as long as a reply lasts."""
    return strategies.lists(strategies.integers(1, _MOST_TOKENS_IN_A_STEP), min_size=1, max_size=12)


class Streams(Subject):
    """The replies that a server hands back rightly when they are streamed one token at a time."""

    def __init__(self, model: Model, backend: Backend, found: Findings) -> None:
        require_probes(model, backend)
        self.found = found
        self._model = model
        self._backend = backend
        self._parsers = parsers_for(model, backend)
        self.replies = [reply for reply in serve_all(model, backend) if not (reply.is_overruled or mismatches(reply))]
        if not self.replies:
            raise UnavailableError("no reply comes back even one token at a time: see reply.plain")

    def examples(self) -> list[list[int]]:
        return [[2], [3], [_MOST_TOKENS_IN_A_STEP]]

    def require_same_message(self, reply: ServedReply, lengths: Sequence[int]) -> None:
        script = reply.exchange.script.reply
        ends = itertools.accumulate(itertools.cycle(lengths))
        cuts = tuple(itertools.takewhile(lambda end: end < len(script), ends))
        request = request_for(reply.exchange, self._parsers, stream=True)
        request["cuts"] = cuts
        (answer,) = self._backend.answer(probe_for(self._model, self._backend), [request])
        if faults := mismatches(replace(reply, streamed=answer)):
            steps = [script[start:end] for start, end in itertools.pairwise([0, *cuts, len(script)])]
            text_with_cuts = _CUT.join(self._model.special_reference.decode(steps))
            example = faults[0].examples[0].model_copy(update={"text": text_with_cuts})
            raise ViolationError(self._fault(faults[0].summary(), example))

    def set_aside(self, test: Test, value: list[int], fault: Fault) -> None:
        """One finding is enough, since every way to cut the replies has the same remedy."""
        self.found.add(fault)
        self.replies = []

    def _fault(self, symptom: str, example: Example) -> Fault:
        parsers = ParserOptions.of(self._backend, self._parsers)
        return StreamDependsOnCuts(
            engine=self._backend.kind.title, parsers=parsers, symptom=symptom, examples=(example,)
        )
