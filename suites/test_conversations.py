"""Properties of the chat template, over every conversation that it claims to take."""

from hypothesis import given

from tokparity.backends.protocol import Chat
from tokparity.cache.keys import Reads
from tokparity.checks import overviews
from tokparity.checks.conversations import closing, content, history, length, mask_tags, training
from tokparity.checks.conversations.template import ChatTemplate
from tokparity.core.faults import Findings
from tokparity.facts.model import Model
from tokparity.inputs.conversations import conversations
from tokparity.plugin import check


@check("chat.renders", reads=Reads.RELEASE | Reads.CHATS)
@given(chat=conversations())
def test_a_chat_renders_or_is_refused(template: ChatTemplate, chat: Chat) -> None:
    """A conversation renders, or is refused by the template's own raise_exception."""
    prompt = template.render(chat)
    template.forbid(content.crash(prompt))
    template.forbid(content.refusal_of_own_chat(prompt))


@check("chat.content", reads=Reads.RELEASE | Reads.CHATS, overview=overviews.of_template)
@given(chat=conversations())
def test_nothing_is_lost(template: ChatTemplate, chat: Chat) -> None:
    """Every message, tool call, argument and result is in the prompt: once, in order and unaltered."""
    prompt = template.prompt(chat, whole=False)
    template.forbid(content.lost_or_altered(prompt))
    template.forbid(content.garbled_arguments(prompt))
    template.forbid(content.repeated(prompt))
    template.forbid(content.out_of_order(prompt))
    template.forbid(content.printouts(prompt))
    template.forbid(content.escaped_template_text(prompt))


@check("chat.closing", reads=Reads.RELEASE | Reads.CHATS)
@given(chat=conversations())
def test_what_opens_is_closed(template: ChatTemplate, chat: Chat) -> None:
    """Every turn and block of reasoning that opens is closed."""
    prompt = template.prompt(chat)
    template.forbid(closing.open_turns(prompt))
    template.forbid(closing.unclosed_reasoning(prompt))


@check("chat.history", reads=Reads.RELEASE | Reads.CHATS)
@given(chat=conversations())
def test_a_request_is_a_prefix_of_the_next(template: ChatTemplate, chat: Chat) -> None:
    """The prompt of one request is a prefix of the next, in ids, and does not depend on the clock."""
    prompt = template.prompt(chat)
    template.forbid(history.broken_prefixes(prompt))
    template.forbid(history.clock(prompt))


@check("chat.training", reads=Reads.RELEASE | Reads.CHATS)
@given(chat=conversations())
def test_a_trainer_gets_the_whole_reply(template: ChatTemplate, chat: Chat) -> None:
    """The assistant mask covers just the replies and their end-of-turn tokens, and the last keeps its reasoning."""
    prompt = template.prompt(chat)
    template.forbid(training.mask_faults(prompt))
    template.forbid(training.lost_reasoning(prompt))


@check("chat.tags", when=lambda _, row: "training" in row.entry.use, depends_on=mask_tags.tagging_command)
def test_replies_are_marked_for_training(model: Model, found: Findings) -> None:
    """For training, the template marks its replies, or a note says how to get a copy that does."""
    found.inputs = 1
    found.extend(mask_tags.absent_tags(model))


@check(
    "chat.length",
    when=lambda plan, _: plan.max_length is not None,
    reads=Reads.RELEASE | Reads.CHATS,
    depends_on=lambda model: model.plan.max_length,
)
def test_examples_keep_their_stop_token(model: Model, found: Findings) -> None:
    """With --max-length, each conversation of --chats keeps the stop token of its last reply when it is cut."""
    length.find_cut_stops(model, found)
