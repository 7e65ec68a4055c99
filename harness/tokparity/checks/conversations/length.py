"""How many conversations of --chats lose their stop token when a trainer keeps only their first --max-length tokens."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tokparity.checks.conversations.own_chats import LineTally, UnrenderedLines, own_prompts
from tokparity.checks.conversations.prompt import RenderedChat
from tokparity.checks.conversations.training import stop_token_after
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault, Findings, Fix
from tokparity.core.text import counted
from tokparity.facts.chat import BrokenTemplateError, conversation
from tokparity.facts.model import Model


class OwnChatTooLong(Fault, code="own-chat-too-long", grade=WARN, blame="consumer"):
    """Conversations of --chats lose the stop token of their last reply when they are cut to --max-length."""

    hurts = "Whoever trains with that max_length teaches replies that never end, so the model may not learn to stop."
    advice = "Raise the trainer's max_length, or filter out the longer conversations before training."

    max_length: int
    cut: int  # the examples that lose their last reply's stop token
    without_any: int  # those of them in which no earlier reply keeps its own
    total: int
    longest: int  # in tokens, up to the last stop token
    enough_for_most: int  # the length that keeps it in 99% of the examples

    def summary(self) -> str:
        share = _percentage(self.cut, self.total)
        return (
            f"max_length={self.max_length} cuts off the last stop token in {share} of the examples "
            f"({self.cut:,} of {self.total:,})"
        )

    def cause(self) -> str:
        cause = f"the longest example has {counted(self.longest, 'token')} up to its last stop token"
        if self.without_any < self.cut:
            return f"{cause}; an earlier reply keeps its own in {self.cut - self.without_any:,} of those that are cut"
        return cause

    def proposed_fix(self) -> Fix:
        lengths = str(self.longest)
        if self.max_length < self.enough_for_most < self.longest:
            lengths += f" ({self.enough_for_most} is enough for 99%)"
        return Fix(f"raise max_length to {lengths}, or filter out the longer examples")


class _StopPositions(NamedTuple):
    """How many tokens an example must keep, to keep its first stop token and to keep its last."""

    first: int
    last: int


def find_cut_stops(model: Model, found: Findings) -> None:
    """Count the examples that end a reply with a stop token, and report those that would lose it."""
    conversation(model)  # raises unless there is a template that renders a plain chat
    max_length = model.plan.max_length
    assert max_length
    lengths = Counter[int]()
    lines, unrendered = LineTally(), UnrenderedLines()
    without_any = 0
    for own, prompt in own_prompts(model, "counting tokens"):
        if isinstance(prompt, BrokenTemplateError):
            unrendered.add(own.number, prompt)
        elif positions := prompt.in_bulk(_stop_positions):
            lengths[positions.last] += 1
            if positions.last > max_length:
                lines.add(own.number)
            if positions.first > max_length:
                without_any += 1
    total = found.inputs = lengths.total()
    if lines.count:
        fault = OwnChatTooLong(
            max_length=max_length,
            cut=sum(count for length, count in lengths.items() if length > max_length),
            without_any=without_any,
            total=total,
            longest=max(lengths),
            enough_for_most=_length_for(0.99, lengths),
            grade=FAIL if without_any > total / 2 else WARN,
        )
        found.add(lines.attached_to(fault, model))
    unrendered.raise_if_any(model)
    if not total:
        raise UnavailableError("no conversation of --chats renders with a stop token after a reply, so none can be cut")


def _stop_positions(prompts: list[RenderedChat]) -> list[_StopPositions | None]:
    """Tokenize each prompt up to its last stop token, and again up to the first if that is another one."""
    model = prompts[0].model
    assert model.plan.max_length
    ends = [list(_ends_of_replies(prompt)) for prompt in prompts]

    def lengths(offsets: dict[int, int]) -> dict[int, int]:
        texts = [prompts[index].text[:offset] for index, offset in offsets.items()]
        return dict(zip(offsets, map(len, model.special_reference.encode(texts, remember=False)), strict=True))

    last = lengths({index: offsets[-1] for index, offsets in enumerate(ends) if offsets})
    cut = [index for index, length in last.items() if length > model.plan.max_length]
    # Where the last stop token is kept, so is the first, and its exact position does not matter.
    first = last | lengths({index: ends[index][0] for index in cut if len(ends[index]) > 1})
    return [_StopPositions(first[index], last[index]) if index in last else None for index in range(len(prompts))]


def _ends_of_replies(prompt: RenderedChat) -> Iterator[int]:
    """Yield the offset after the stop token of each reply. The other checks report a chat that does not render."""
    if prompt.rendering.error:
        return
    for index in range(len(prompt.messages)):
        span = prompt.span_of(index) if prompt.role(index) in ("assistant", "model") else None
        if span and (stop := stop_token_after(prompt, index, span[1])):
            yield stop.end()


def _length_for(share: float, lengths: Counter[int]) -> int:
    """Return the smallest length that at least this share of the examples does not exceed."""
    remaining = share * lengths.total()
    for length in sorted(lengths):
        remaining -= lengths[length]
        if remaining <= 0:
            break
    return length


def _percentage(part: int, whole: int) -> str:
    """Never round some to none, or most to all."""
    share = part / whole
    if share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}"
