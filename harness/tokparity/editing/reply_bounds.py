"""Learning where replies begin and end in a prompt, by rendering a few chats and comparing the texts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tokparity.checks.conversations.prompt import prompt_of
from tokparity.checks.conversations.support import chat_of, support
from tokparity.core.errors import TokparityError
from tokparity.core.results import Support
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags, switches
from tokparity.facts.turns import added_tokens_in, common_prefix, declared_stops, turns
from tokparity.inputs import chats
from tokparity.inputs.chat_features import CALLS, TOOLS, ChatFeature
from tokparity.inputs.conversations import NUMBERED_TEXT, Outline, outline_of


@dataclass(frozen=True)
class ReplyBounds:
    """The texts by which the replies of a prompt can be found."""

    openers: tuple[str, ...]  # each is the last text that the model is given before it writes
    closers: tuple[str, ...]  # the stop tokens, and any token that replaces them in earlier replies
    joiner: str  # it parts two pieces of one reply and ends with an opener; most templates have none
    reserved: tuple[str, ...]  # a message that holds one of these could pass for the start or the end of a turn


def reply_bounds(model: Model) -> ReplyBounds:
    chat = conversation(model)
    openers = tuple(dict.fromkeys(filter(str.strip, _openers(model))))
    closers = stop_tokens(model)
    between_turns = [token.text for token in added_tokens_in(model, chat.between_turns())]
    if between_turns and set(between_turns).isdisjoint(closers) and between_turns[0] in chat.after_question():
        closers += (between_turns[0],)  # the template keeps its stop token for the last reply
    next_turn = [token for token in between_turns[1:] if token not in closers and token not in chat.after_last_reply()]
    reserved = (*closers, *(_distinctive_part(model, opener) for opener in openers), *next_turn[:1])
    return ReplyBounds(openers, closers, _joiner(model, openers[0]), tuple(dict.fromkeys(reserved)))


def stop_tokens(model: Model) -> tuple[str, ...]:
    """List the tokens that end a reply or a call, and the other declared stop tokens that stand inside neither."""
    added = model.vocabulary.added_by_id
    declared = [added[token_id].text for token_id in sorted(declared_stops(model) & added.keys())]
    others = [text for text in declared if not any(text in turn.text for turn in turns(model))]
    return tuple(dict.fromkeys([*(turn.end.text for turn in turns(model)), *others]))


def _openers(model: Model) -> Iterator[str]:
    """Yield the opener after a question, and any other that a chat with tools has."""
    usual = _opener_after_question(model, outline_of("question"))
    if not usual.strip():
        place = conversation(model).template.place
        raise TokparityError(
            f"nothing was written, because {place} has no text that both its generation prompt and its replies begin "
            "with. Compare the two with `tokparity render`, and make them agree."
        )
    yield usual
    with_tools = outline_of("question", TOOLS)
    if _works(model, TOOLS) and usual not in _after(model, with_tools, _followed_by(with_tools, "answer")):
        yield _opener_after_question(model, with_tools)
    with_result = outline_of("question, call")
    if _works(model, CALLS) and usual not in _after(model, with_result, _followed_by(with_result, "answer")):
        given = _before_reply(model, with_result)
        tokens = added_tokens_in(model, given)
        yield given[given.rindex(tokens[-1].text) :] if tokens else given


def _opener_after_question(model: Model, question: Outline) -> str:
    """Leave out the end of the question's own turn, unless the rest is plain text that a user could type."""
    given = _before_reply(model, question)
    end_of_question = common_prefix(model, given, _after(model, question, question, generation_prompt=False))
    header = given.removeprefix(end_of_question)
    return header if added_tokens_in(model, header) else given


def _before_reply(model: Model, request: Outline) -> str:
    """Return what follows a request's last text in its generation prompt and before every kind of reply alike."""
    outlines = [request, _followed_by(request, "answer, question")]
    if TOOLS in request.features and _works(model, CALLS):
        outlines.append(_followed_by(request, "call"))
    shared = _after(model, request, _followed_by(request, "answer"))
    for outline in outlines:
        if text := _after(model, request, outline):
            shared = common_prefix(model, shared, text)
        for index in range(len(switches(model))):
            # A switch that adds words to the question itself leaves nothing in common, and says nothing of the opener.
            shared = common_prefix(model, shared, _after(model, request, replace(outline, switches=[index]))) or shared
    # Whether the generation prompt opens the reasoning often depends on a variable, so that tag is always trained.
    tags = reasoning_tags(model)
    return shared.partition(tags[0])[0] if tags else shared


def _after(model: Model, request: Outline, longer: Outline, *, generation_prompt: bool = True) -> str:
    """Render `longer`, which begins with `request`, and return what follows the request's last text, if anything."""
    last_text = NUMBERED_TEXT.findall(repr(chat_of(model, request)["messages"][-1]))[-1]
    chat = chat_of(model, longer)
    if not generation_prompt:
        chat["add_generation_prompt"] = False
    prompt = prompt_of(model, chat)
    return "" if prompt.rendering.error else prompt.text.partition(f"{last_text}.")[2]


def _followed_by(request: Outline, steps: str) -> Outline:
    return replace(request, steps=(*request.steps, *outline_of(steps).steps))


def _works(model: Model, feature: ChatFeature) -> bool:
    return support(model)[feature].support is Support.WORKS


def _joiner(model: Model, opener: str) -> str:
    """Some templates write the reasoning and the answer as two messages, and the model writes the second header."""
    between = conversation(model).after_question(chats.THINKING).partition(chats.REASONING)[2]
    ending, found, _ = between.partition(chats.ANSWER)[0].partition(opener)
    return ending + found if found else ""


def _distinctive_part(model: Model, opener: str) -> str:
    """Return the opener's first added token, or else its longest line."""
    tokens = added_tokens_in(model, opener)
    return tokens[0].text if tokens else max((line.strip() for line in opener.splitlines()), key=len)
