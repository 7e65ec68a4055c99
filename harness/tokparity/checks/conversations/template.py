"""A chat template under test: which conversations a property is given, and which faults it has shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Chat
from tokparity.checks.conversations.findings import Case, finding_of, on_own_lines
from tokparity.checks.conversations.own_data import data_faults
from tokparity.checks.conversations.prompt import Prompt, Violation, prompt_of
from tokparity.checks.conversations.support import adapt_chat, chat_of, support
from tokparity.core.errors import TokparityError
from tokparity.core.faults import FAIL, NOTE, Fault, Findings
from tokparity.core.memo import remembered
from tokparity.core.results import PrivateSource, Support
from tokparity.facts.chat import BrokenTemplateError, conversation, dialect, template_for
from tokparity.facts.model import Model
from tokparity.facts.template_source import switches
from tokparity.inputs import chat_features
from tokparity.inputs.chat_features import ChatFeature, features_in
from tokparity.inputs.conversations import MIXED, PLAIN, SMALLEST, WITH_EACH_SWITCH, Outline
from tokparity.search.examples import crash_fault
from tokparity.search.properties import Subject, Test, UnfitError, ViolationError


class ChatTemplate(Subject):
    def __init__(self, model: Model, found: Findings) -> None:
        conversation(model)  # raises unless there is a template that renders a plain chat
        self.model, self.found = model, found
        self._known: list[Case] = []
        self._seen: list[Violation] | None = None  # while a list, faults are gathered and not raised
        self._is_users_own = False
        self._own_causes: dict[str, Fault] = {}  # by fault and forms, so that like conversations are shrunk once

    def render(self, chat: Chat) -> Prompt:
        return replace(prompt_of(self.model, chat), is_users_own=self._is_users_own)

    def prompt(self, chat: Chat, *, whole: bool = True) -> Prompt:
        """For rules that presume a conversation which renders and, if `whole`, loses nothing. Others see to those."""
        prompt = self.render(chat)
        if prompt.rendering["error"] or (whole and not prompt.is_whole):
            raise UnfitError
        return prompt

    def forbid(self, faults: Iterable[Violation]) -> None:
        for fault in faults:
            if self._seen is not None:
                self._seen.append(fault)
            elif not any(self._covers(known, fault) for known in self._known):
                raise ViolationError(fault)

    def examples(self) -> Iterable[Chat]:
        return _examples(self.model)

    def value(self, drawn: Outline) -> Chat:
        return _working(self.model, drawn)

    def attempt(self, test: Test, value: Chat) -> None:
        self._chat = value
        test(value)

    def set_aside(self, test: Test, value: Chat, fault: Violation) -> None:
        self._known.append(case := self._smallest(test, value, fault))
        self.found.add(finding_of(self.model, case))

    def finish(self, test: Test) -> None:
        """The user's own conversations, each just as it is written."""
        self._is_users_own = True
        findings: dict[object, Fault] = {}
        lines: dict[object, list[int]] = defaultdict(list)
        unchecked: dict[int, str] = {}
        for line, chat in self.model.plan.own_chats.items():
            self.found.inputs += 1
            try:
                for finding in self._own_findings(test, chat):
                    findings.setdefault((finding.identity, finding.status), finding)
                    lines[finding.identity, finding.status].append(line)
            except (
                BrokenTemplateError
            ) as error:  # the template has rendered other chats, so a limit of the sandbox was met
                unchecked[line] = error.fault.cause()
        path = self.model.plan.chats or Path()
        self.found.extend(on_own_lines(item, PrivateSource.of(path, lines[key])) for key, item in findings.items())
        if unchecked:
            problem = f"{PrivateSource.of(path, unchecked)} could not be rendered: {next(iter(unchecked.values()))}"
            raise TokparityError(f"{problem}. Shorten it or take it out. The other lines were checked.")

    def _own_findings(self, test: Test, chat: Chat) -> Iterator[Fault]:
        """A conversation that is itself at fault says nothing about the template."""
        yield from (mistakes := data_faults(self.model, chat))
        if any(mistake.status is FAIL for mistake in mistakes):
            return
        try:
            faults = self._faults(test, chat)
        except EngineError as error:
            yield crash_fault(error).but(status=FAIL)
            return
        for fault in faults:
            alike = repr((fault.code.name, fault.words, self._present(chat)))
            if alike not in self._own_causes:
                case = self._smallest(test, chat, fault)
                # The user does send these forms, so none of them makes the fault milder.
                self._own_causes[alike] = finding_of(self.model, case).but(status=case.fault.worst)
            yield self._own_causes[alike]

    def _faults(self, test: Test, chat: Chat) -> list[Violation]:
        seen = self._seen = []
        try:
            test(chat)
        except UnfitError:
            pass
        finally:
            self._seen = None
        return seen

    def _covers(self, known: Case, fault: Violation) -> bool:
        """A harmless fault is said once, and so is all that follows from a usual form that is not taken."""
        present = set(self._present(self._chat))
        present |= {chat_features.SYSTEM} if chat_features.LATER_SYSTEM in present else set()
        if fault != known.fault:
            return not set(known.needs).isdisjoint(self._unfit(self._chat))
        return known.fault.worst is NOTE or set(known.needs) <= present

    def _present(self, chat: Chat) -> list[ChatFeature]:
        return [*features_in(chat), *self._unfit(chat)]

    def _unfit(self, chat: Chat) -> list[ChatFeature]:
        return [form for form in dialect(self.model, template_for(self.model, chat)) if form.without(chat) != chat]

    def _smallest(self, test: Test, chat: Chat, fault: Violation) -> Case:
        """A form is needed if the fault goes without it."""
        unfit, needs = self._unfit(chat), []
        for form in features_in(chat):
            if (smaller := adapt_chat(self.model, form.without(chat), but=unfit)) == chat:
                continue
            if again := next((other for other in self._faults(test, smaller) if other == fault), None):
                chat, fault = smaller, again
            else:
                needs.append(form)
        present = self._present(chat)
        return Case(chat, fault, tuple(form for form in (*unfit, *needs) if form in present))


@remembered
def _examples(model: Model) -> list[Chat]:
    """From the smallest up, so that a fault is met where it has fewest causes."""
    supported = support(model)
    found = [chat_of(model, outline) for outline in PLAIN]
    found += _usual_forms(model)
    found += [chat_of(model, SMALLEST[form]) for form in SMALLEST if supported[form].is_claimed]
    found += [_working(model, outline) for outline in MIXED]
    found += [
        _working(model, replace(one, switches=[at])) for at in range(len(switches(model))) for one in WITH_EACH_SWITCH
    ]
    return list({repr(chat): chat for chat in found}.values())


def _usual_forms(model: Model) -> Iterator[Chat]:
    """One for each that the template does not take. All other conversations do without those."""
    for form, outline in {
        chat_features.STRING: PLAIN[1],
        chat_features.NO_TOOLS: PLAIN[0],
        chat_features.MAPPING: SMALLEST[chat_features.CALLS],
    }.items():
        if (chat := chat_of(model, outline, but=[form])) != chat_of(model, outline):
            yield chat


@remembered
def _working(model: Model, outline: Outline) -> Chat:
    """Without the forms that are known not to work, each of which would hide all else."""
    supported = support(model)
    unfit = [
        form for form in chat_features.FEATURES if form in supported and supported[form].support is not Support.WORKS
    ]
    return adapt_chat(model, chat_features.without(unfit, chat_of(model, outline)))
