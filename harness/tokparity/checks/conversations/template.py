"""Running a property of the chat template: which chats it is given, and how a fault in one becomes a finding."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Chat
from tokparity.checks.conversations.content import PartDropped, TemplateCrashes
from tokparity.checks.conversations.own_chats import LineTally, UnrenderedLines, own_prompts
from tokparity.checks.conversations.own_data import data_faults, null_key_faults
from tokparity.checks.conversations.prompt import TEXT_BESIDE_CALL, ConversationFault, RenderedChat, prompt_of
from tokparity.checks.conversations.support import adapt_chat, chat_of, shrink_chat, support
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Findings
from tokparity.core.memo import remembered
from tokparity.core.results import Example, Status, Support, mildest
from tokparity.core.text import excerpt
from tokparity.facts.chat import (
    BrokenTemplateError,
    conversation,
    crash_on_plain_chat,
    parsed,
    rejected_features,
    template_for,
)
from tokparity.facts.model import Model
from tokparity.facts.template_source import switches, template_words
from tokparity.inputs import chat_features
from tokparity.inputs.chat_features import CALLS, MAPPING_ARGUMENTS, TOOLS, ChatFeature, features_in
from tokparity.inputs.conversations import (
    MIXED,
    ONE_QUESTION,
    PLAIN,
    SMALLEST,
    TWO_QUESTIONS,
    WITH_EACH_SWITCH,
    Outline,
)
from tokparity.search.examples import crash_fault
from tokparity.search.properties import Subject, Test, UnfitError, ViolationError

_CONTEXT = 50  # characters of the prompt that an example shows on each side of a fault

ChatProperty = Callable[["ChatTemplate", Chat], None]


@dataclass(frozen=True)
class _ShrunkFault:
    """A fault as its rule raised it, on the smallest chat that shows it."""

    fault: ConversationFault
    chat: Chat
    needed: tuple[ChatFeature, ...]  # the features without which the fault goes


@dataclass
class _OwnChatResults:
    """What one property has found in the conversations of --chats."""

    inputs: int = 0
    faults: dict[object, tuple[Fault, LineTally]] = field(default_factory=dict)  # by identity and grade
    unrendered: UnrenderedLines = field(default_factory=UnrenderedLines)
    error: Exception | None = None  # what kept the property from going on

    def add(self, fault: Fault, number: int) -> None:
        _, lines = self.faults.setdefault((fault.identity, fault.grade), (fault, LineTally()))
        lines.add(number)


class ChatTemplate(Subject):
    """The `template` fixture. It renders chats, and `forbid` fails the property on each fault that is new."""

    def __init__(self, model: Model, found: Findings, check_id: str, others: Mapping[str, ChatProperty]) -> None:
        """`others` has the properties that are to run on this model, by check id, so that --chats is read once."""
        conversation(model)  # raises unless there is a template that renders a plain chat
        self.model = model
        self.found = found
        self._check_id = check_id
        self._others = others
        self._reported: list[_ShrunkFault] = []
        self._gathered: list[ConversationFault] | None = None  # while this is a list, `forbid` adds to it
        self._own_prompt: RenderedChat | None = None  # of the conversation of --chats that is being tested
        self._own_faults: dict[object, Fault] = {}  # by fault and features, so that similar chats are shrunk once

    def render(self, chat: Chat) -> RenderedChat:
        if self._own_prompt and chat is self._own_prompt.chat:
            return self._own_prompt
        return replace(prompt_of(self.model, chat), is_users_own=self._own_prompt is not None)

    def prompt(self, chat: Chat, *, whole: bool = True) -> RenderedChat:
        """Render a chat, and skip it if it raises or, with `whole`, if it loses a part. Other checks report those."""
        prompt = self.render(chat)
        if prompt.rendering.error or (whole and not prompt.is_whole):
            raise UnfitError
        return prompt

    def forbid(self, faults: Iterable[ConversationFault]) -> None:
        for fault in faults:
            if self._gathered is not None:
                self._gathered.append(fault)
            elif not any(self._explains(reported, fault) for reported in self._reported):
                raise ViolationError(fault)

    def examples(self) -> Iterable[Chat]:
        return _examples(self.model)

    def value(self, drawn: Outline) -> Chat:
        return _with_working_features(self.model, drawn)

    def attempt(self, test: Test, value: Chat) -> None:
        self._chat = value
        test(value)

    def set_aside(self, test: Test, value: Chat, fault: ConversationFault) -> None:
        shrunk = self._shrink(test, value, fault)
        self._reported.append(shrunk)
        self.found.add(_completed(self.model, shrunk))

    def finish(self, test: Test) -> None:
        """Test the conversations of --chats, each exactly as it is written. Every fault in them is marked private."""
        if not self.model.plan.chats:
            return
        known = _own_chat_results(self.model)
        if self._check_id not in known:
            properties = {self._check_id: (self, test)}
            for check_id, other in self._others.items():
                if check_id not in known and check_id not in properties:
                    template = ChatTemplate(self.model, Findings(), check_id, {})
                    properties[check_id] = template, partial(other, template)
            known |= _test_own_chats(self.model, properties)
        results = known[self._check_id]
        self.found.inputs += results.inputs
        self.found.extend(lines.attached_to(fault, self.model) for fault, lines in results.faults.values())
        if results.error:
            raise results.error
        results.unrendered.raise_if_any(self.model)

    def faults_in_own_chat(self, test: Test, prompt: RenderedChat) -> list[Fault]:
        """Run the property on one conversation of --chats, and return its faults as they are to be reported."""
        self._own_prompt = prompt
        try:
            faults = self._gather_faults(test, prompt.chat)
        except EngineError as error:
            return [replace(crash_fault(error), grade=FAIL)]
        by_identity: dict[object, ConversationFault] = {}
        for fault in faults:
            by_identity.setdefault(fault.identity, fault)
        return [self._completed_once(test, prompt.chat, identity, fault) for identity, fault in by_identity.items()]

    def _completed_once(self, test: Test, chat: Chat, identity: object, fault: ConversationFault) -> Fault:
        """Shrink a chat and complete its fault, unless that was done for a chat with the same features."""
        features = self._features_of(chat)
        # A variable such as custom_instructions may have another value in every line, and seldom matters.
        free_text = {
            chat_features.switch(name, value): name
            for name, value in chat.items()
            if name not in chat_features.OWN_KEYS and not isinstance(value, bool)
        }
        exact_key = identity, tuple(feature.key for feature in features)
        loose_key = identity, tuple(free_text.get(feature, feature.key) for feature in features)
        known = self._own_faults.get(exact_key) or self._own_faults.get(loose_key)
        if known:
            return known
        shrunk = self._shrink(test, chat, fault)
        # The user does send these features, so none of them makes the fault milder.
        completed = replace(_completed(self.model, shrunk), grade=shrunk.fault.grade)
        self._own_faults[loose_key if free_text.keys().isdisjoint(shrunk.needed) else exact_key] = completed
        return completed

    def _gather_faults(self, test: Test, chat: Chat) -> list[ConversationFault]:
        """Run the property on one chat, and return all that it forbids instead of failing on the first."""
        faults = self._gathered = []
        try:
            test(chat)
        except UnfitError:
            pass
        finally:
            self._gathered = None
        return faults

    def _explains(self, reported: _ShrunkFault, fault: ConversationFault) -> bool:
        """Tell whether a fault that was already reported accounts for this fault in the chat that is being tested."""
        if fault.identity != reported.fault.identity:
            # Whatever else follows from a feature that the template rejects is not reported again.
            return not set(reported.needed).isdisjoint(self._rejected_features_of(self._chat))
        if reported.fault.grade is NOTE:
            return True  # a harmless fault is reported once, whichever features show it
        present = set(self._features_of(self._chat))
        if chat_features.LATER_SYSTEM in present:
            present.add(chat_features.SYSTEM)
        return present.issuperset(reported.needed)

    def _features_of(self, chat: Chat) -> list[ChatFeature]:
        return features_in(chat) + self._rejected_features_of(chat)

    def _rejected_features_of(self, chat: Chat) -> list[ChatFeature]:
        rejected = rejected_features(self.model, template_for(self.model, chat))
        return [feature for feature in rejected if feature.is_in(chat)]

    def _shrink(self, test: Test, chat: Chat, fault: ConversationFault) -> _ShrunkFault:
        def reproduce(smaller: Chat) -> ConversationFault | None:
            return next((again for again in self._gather_faults(test, smaller) if again.identity == identity), None)

        identity = fault.identity
        rejected = self._rejected_features_of(chat)
        chat, fault, needed = shrink_chat(self.model, chat, fault, reproduce, except_for=rejected)
        remaining = self._features_of(chat)
        return _ShrunkFault(fault, chat, tuple(feature for feature in rejected + needed if feature in remaining))


@remembered
def _own_chat_results(model: Model) -> dict[str, _OwnChatResults]:
    """Hold the results of each check on --chats, from the first check that reads it until the check's own turn."""
    return {}


def _test_own_chats(model: Model, properties: dict[str, tuple[ChatTemplate, Test]]) -> dict[str, _OwnChatResults]:
    """Read and render each conversation once, and run every property on it."""
    by_check = {check_id: _OwnChatResults() for check_id in properties}
    for own, prompt in own_prompts(model, "checking"):
        mistakes = data_faults(model, own.chat)
        # A conversation that is itself at fault says nothing about the template.
        is_sound = not any(mistake.grade is FAIL for mistake in mistakes)
        if is_sound and isinstance(prompt, RenderedChat):
            try:
                mistakes += null_key_faults(prompt)
            except BrokenTemplateError as error:
                prompt = error
        for check_id, (template, test) in properties.items():
            results = by_check[check_id]
            results.inputs += 1
            for fault in mistakes:
                results.add(fault, own.number)
            if is_sound and not results.error:
                _test_one(template, test, own.number, prompt, results)
    return by_check


def _test_one(
    template: ChatTemplate,
    test: Test,
    number: int,
    prompt: RenderedChat | BrokenTemplateError,
    results: _OwnChatResults,
) -> None:
    if isinstance(prompt, BrokenTemplateError):
        results.unrendered.add(number, prompt)
        return
    try:
        for fault in template.faults_in_own_chat(test, prompt):
            results.add(fault, number)
    except BrokenTemplateError as error:
        results.unrendered.add(number, error)
    except Exception as error:  # it is raised again in this property's own check, and the others go on
        results.error = error


@remembered
def _examples(model: Model) -> list[Chat]:
    """List the chats that are always tested, from the smallest up, so that a fault is met where it has few causes."""
    examples = [chat_of(model, outline) for outline in PLAIN]
    examples += _chats_with_rejected_features(model)
    examples += [chat_of(model, outline) for feature, outline in SMALLEST.items() if support(model)[feature].is_claimed]
    examples += [_with_working_features(model, outline) for outline in MIXED]
    for index in range(len(switches(model))):
        examples += [_with_working_features(model, replace(outline, switches=[index])) for outline in WITH_EACH_SWITCH]
    return list({repr(chat): chat for chat in examples}.values())


def _chats_with_rejected_features(model: Model) -> Iterator[Chat]:
    """Yield one chat for each usual feature that the template rejects. All other chats are adapted to avoid those."""
    for feature, outline in (
        (chat_features.STRING_CONTENT, TWO_QUESTIONS),
        (chat_features.NO_TOOLS, ONE_QUESTION),
        (MAPPING_ARGUMENTS, SMALLEST[CALLS]),
    ):
        chat = chat_of(model, outline, except_for=[feature])
        if chat != chat_of(model, outline):
            yield chat


@remembered
def _with_working_features(model: Model, outline: Outline) -> Chat:
    """Write a chat without the features that are known not to work, since each of them would hide all other faults."""
    failing = {feature for feature, result in support(model).items() if result.support is not Support.WORKS}
    in_order = [feature for feature in chat_features.FEATURES if feature in failing]
    return adapt_chat(model, chat_features.without(in_order, chat_of(model, outline)))


def _completed(model: Model, shrunk: _ShrunkFault) -> Fault:
    """Give a fault its place, line, example and final grade."""
    fault = shrunk.fault
    plain_crash = crash_on_plain_chat(model)
    if plain_crash and isinstance(fault, TemplateCrashes) and fault.error == plain_crash.error:
        return plain_crash  # the same finding as in chat.copies
    prompt = prompt_of(model, shrunk.chat)
    features = _without_implied(shrunk.needed)
    if fault.offset is None:
        offset = _offset_of_missing_part(prompt)
        line = _first_line_naming(prompt, features) or prompt.rendering.line_at(offset)
    else:
        offset = fault.offset
        line = prompt.rendering.line_at(offset)
    shown = excerpt(prompt.text, offset - _CONTEXT, offset + _CONTEXT)
    return replace(
        fault,
        place=prompt.template.place,
        line=line,
        features=features,
        grade=mildest([fault.grade, *(_grade_of_feature(model, feature, fault) for feature in shrunk.needed)]),
        examples=(Example(text=shown),) if shown and not prompt.rendering.error else (),
        chat=dict(shrunk.chat),
    )


def _without_implied(features: tuple[ChatFeature, ...]) -> tuple[ChatFeature, ...]:
    """Leave out the features that go without saying: a call implies tools, and a kind of call implies a call."""
    implied = set()
    if CALLS in features:
        implied.add(TOOLS)
    if not set(features).isdisjoint((*chat_features.CALL_FEATURES, MAPPING_ARGUMENTS)):
        implied.add(CALLS)
    return tuple(feature for feature in features if feature not in implied)


def _grade_of_feature(model: Model, feature: ChatFeature, fault: ConversationFault) -> Status:
    """Return the worst grade that a fault can have, for this model, if it takes this feature to show it."""
    words = template_words(model)
    if feature is chat_features.ENDS_WITH_REPLY and "training" in model.uses:
        return FAIL
    if feature is chat_features.TEXT_BESIDE_CALL and _loses_more_than_the_text(fault):
        return FAIL  # OpenAI's clients send such messages, and no server converts them
    if feature is chat_features.STRING_CONTENT and chat_features.PICTURES.word in words:
        return NOTE  # callers of a template for pictures send parts
    if feature is CALLS and TOOLS.word not in words:
        return WARN  # a template that writes calls, but cannot be told of any tool, only half claims them
    return feature.grade


def _loses_more_than_the_text(fault: ConversationFault) -> bool:
    return isinstance(fault, TemplateCrashes) or (isinstance(fault, PartDropped) and fault.part != TEXT_BESIDE_CALL)


def _offset_of_missing_part(prompt: RenderedChat) -> int:
    """Estimate where the first missing part should have been: a little after the message before it."""
    if not prompt.missing_parts:
        return len(prompt.text)
    previous = prompt.span_of(prompt.missing_parts[0].message - 1)
    return min(len(prompt.text), previous[1] + _CONTEXT // 2) if previous else 0


def _first_line_naming(prompt: RenderedChat, features: tuple[ChatFeature, ...]) -> int | None:
    lines = parsed(prompt.model, prompt.template)["lines"]
    return next((lines[feature.word] for feature in features if feature.word and feature.word in lines), None)
