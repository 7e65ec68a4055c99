"""Every turn and thought that opens is closed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from tokparity.checks.conversations.prompt import ARGUMENT, Prompt, Violation
from tokparity.codes import Code
from tokparity.core.faults import FAIL, BlockedError
from tokparity.core.memo import remembered
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags
from tokparity.facts.turns import added_tokens_in, common_prefix, declared_stops, turns
from tokparity.inputs import chats
from tokparity.inputs.chats import ANSWER, FOLLOW_UP

_END_OF = re.compile(r"\beo[a-z](?:_id)?\b")  # such as <|eom|>, after which the same speaker goes on

TURN_OPEN = Code("turn-left-open", FAIL, "model", "A turn begins before the one before it has ended.").says(
    summary="turns run together: the {role} turn is never closed with {closer|quoted}, in {chat}",
    cause="{place}{where} opens the next turn without it",
    fix="write {closer|quoted} at the end of that turn in every branch, unless the model was trained without it",
    values="role closer",
    hurts="Users who send such chats may get worse replies, "
    "and a model trained on them does not learn to end that turn.",
    advice="Write the end-of-turn token in that branch of the template too. "
    "If the model was trained without it, accept the finding under `known:`.",
)
THOUGHT_OPEN = Code("thought-left-open", FAIL, "model").says(
    meaning="A reply or a tool call stands inside unclosed reasoning.",
    summary="the model reads the {name} as unfinished reasoning, in {chat}",
    cause="{place}{where} writes {opening|quoted} before it, and no {closing|quoted}",
    fix="write {closing|quoted} before the {name}, or leave {opening|quoted} out there",
    values="opening closing",
    hurts="Users may get worse replies in later turns, and a model trained on such chats answers inside its reasoning.",
    advice="Have the template close the reasoning before the reply or the tool call, or not open it there.",
)


@dataclass(frozen=True)
class _Frame:
    """How the template parts the turns of a plain chat."""

    openers: frozenset[str]
    closers: frozenset[str]
    of_question: str | None
    of_answer: str | None


def open_turns(prompt: Prompt) -> Iterator[Violation]:
    frame, text = _frame(prompt.model), prompt.text
    spans = {at: span for at in range(len(prompt.chat["messages"])) if (span := prompt.span_of(at))}
    opened = None
    for marker in prompt.model.vocabulary.added_token_pattern.finditer(text):
        if marker[0] in frame.openers and not any(start <= marker.start() < end for start, end in spans.values()):
            if opened is not None and not text[: marker.start()].rstrip().endswith(tuple(frame.closers)):
                inside = [at for at, (start, _) in spans.items() if opened < start < marker.start()]
                role = (
                    prompt.role(inside[-1]) if inside else "system" if opened < min(spans.values())[0] else "assistant"
                )
                closer = frame.of_answer if role == "assistant" else frame.of_question
                yield Violation(TURN_OPEN, {"role": role, "closer": str(closer)}, marker.start())
            opened = marker.start()
    if frame.of_answer and not frame.openers:
        for at, (_, end) in spans.items():
            following = spans.get(at + 1)
            is_answered = following and (prompt.role(at), prompt.role(at + 1)) == ("assistant", "user")
            if following and is_answered and not any(closer in text[end : following[0]] for closer in frame.closers):
                yield Violation(TURN_OPEN, {"role": "assistant", "closer": frame.of_answer}, end)


def unclosed_reasoning(prompt: Prompt) -> Iterator[Violation]:
    """Only the text since the message before is read, as instructions may speak of the tags."""
    if not (tags := reasoning_tags(prompt.model)):
        return
    for part, (start, _) in prompt.spans.items():
        earlier = prompt.span_of(part.message - 1)
        if part.kind in ("answer", ARGUMENT) and earlier and earlier[1] < start:
            opened, closed = (prompt.text.rfind(tag, earlier[1], start) for tag in tags)
            if opened > closed:
                kind = "answer" if part.kind == "answer" else "tool call"
                yield Violation(THOUGHT_OPEN, {"opening": tags[0], "closing": tags[1]}, opened, shown={"part": kind})


@remembered
def _frame(model: Model) -> _Frame:
    chat = conversation(model)
    unasked, asked = chat.after_question(), chat.after_question(prompt=True)
    gap = chat.after_question(chat.reply, chats.USER_AGAIN).rpartition(ANSWER)[2].partition(FOLLOW_UP)[0]
    shared = common_prefix(model, unasked, asked)
    ending, header, between = (
        [one.text for one in added_tokens_in(model, text)] for text in (shared, asked[len(shared) :], gap)
    )
    closers = {model.vocabulary.tokens.get(token_id, "") for token_id in declared_stops(model)} - {""}
    closers |= set(filter(_END_OF.search, model.vocabulary.added_tokens))
    with suppress(BlockedError):
        closers |= {turn.end.text for turn in turns(model)}
    # The marker that opens a question is the one that opens a reply too, or else follows the question's own closer.
    at = between.index(header[0]) if header and header[0] in between else 0
    at = at or (between.index(ending[-1]) + 1 if ending and ending[-1] in between[:-1] else 0)
    # In some formats the role's name comes before the marker, and in others the marker opens inner parts too.
    starts_a_turn = (
        bool(header) and asked[len(shared) :].lstrip().startswith(header[0]) and header.count(header[0]) == 1
    )
    if ending and starts_a_turn and at:
        ends = {ending[-1], between[at - 1]}
        return _Frame(
            frozenset({header[0], between[at]} - ends), frozenset(closers | ends), ending[-1], between[at - 1]
        )
    of_answer = between[0] if len(between) > 1 and between[0] in closers else None
    return _Frame(frozenset(), frozenset(closers), None, of_answer)
