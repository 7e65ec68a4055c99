"""Comparing the prompt that an engine, a server or another copy of the template makes with that of Python's Jinja."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from tokparity.backends.protocol import CLOCK, Chat
from tokparity.backends.rendering import Rendering
from tokparity.checks.chat_template.preprocessing import PreprocessingStep, TemplateInput, server_steps
from tokparity.checks.conversations.prompt import RenderedChat
from tokparity.core.errors import InapplicableError
from tokparity.core.results import Example
from tokparity.core.text import piece_at
from tokparity.facts.chat import rendering, template_among
from tokparity.facts.model import Model
from tokparity.facts.renderers import EnginePrompt, Renderer, with_bos_restored
from tokparity.facts.turns import shared_length
from tokparity.release.terms import Template

_EXCERPT = 40  # characters that an example shows on each side of a difference
_UNLIKE_CLOCK = datetime(2026, 11, 22, 18, 41, 17)  # differs from CLOCK in every field
_WORD = re.compile(r"(\w+)")
_PIECES_BEFORE_A_DATE = 4  # the words and gaps by which a date is found in the engine's prompt


@dataclass(frozen=True)
class PromptComparison:
    """The prompt that Python's Jinja makes of one chat, beside the prompt that an engine made."""

    model: Model
    template: Template
    chat: Chat  # as it was sent
    given: TemplateInput  # what Python's Jinja was given, after `steps`
    expected: Rendering
    actual: EnginePrompt
    steps: tuple[PreprocessingStep, ...] = ()  # what the engine was found to do before it renders
    differs_only_in_json: bool = False  # in its spacing, escapes or order of keys, which the engine cannot help

    @property
    def agrees(self) -> bool:
        """Whether the prompts are the same: in their ids or their count if the engine told that, and else as text."""
        if self.expected.error or self.actual.error is not None:
            return False
        if self.actual.ids is None and self.actual.count is None:
            return self.differs_only_in_json or self.actual.text == self.expected.text
        (ids,) = self.model.special_reference.encode([self.expected.text])
        return ids == self.actual.ids or len(ids) == self.actual.count

    @property
    def shared_length(self) -> int:
        return shared_length(self.actual.text, self.expected.text)

    @property
    def line(self) -> int | None:
        """The template line that wrote the first character which differs."""
        return self.expected.line_at(self.shared_length)

    @property
    def symptom(self) -> object:
        """A value that is equal for two comparisons that go wrong in the same way, and None if the prompts agree."""
        return None if self.agrees else (self.template.name, self.actual.error or self.line)

    @property
    def loses_text(self) -> bool:
        """Whether the engine's prompt lacks some text of the chat that Python's has."""
        in_expected = RenderedChat(self.model, self.chat, self.expected).spans
        in_actual = RenderedChat(self.model, self.chat, replace(self.expected, text=self.actual.text)).spans
        return any(part not in in_actual for part in in_expected)

    def is_closer_with(self, expected: Rendering) -> bool:
        """Tell whether this other rendering by Python is closer to the engine's prompt."""
        other = replace(self, expected=expected)
        return not expected.error and (other.agrees or other.shared_length > self.shared_length)

    def after(self, step: PreprocessingStep) -> "PromptComparison":
        """Compare again, with one more step applied to the input of Python's Jinja."""
        given = step.apply(self.given)
        expected = _render_in_python(self.model, self.template, given, self.actual.text)
        return replace(self, given=given, expected=expected, steps=(*self.steps, step))

    def example(self) -> Example:
        """Show the text before the first difference, and how each prompt goes on."""
        shared = self.shared_length
        split = min(piece_at(text, shared)[0] for text in (self.expected.text, self.actual.text))
        expected, actual = (
            text[split : piece_at(text, shared + _EXCERPT)[1]] for text in (self.expected.text, self.actual.text)
        )
        return Example(
            text=self.actual.text[piece_at(self.actual.text, max(0, split - _EXCERPT))[0] : split],
            expected=expected,
            actual=actual,
            expected_from="transformers",
        )


def compare_prompts(
    model: Model,
    template: Template,
    given: TemplateInput,
    actual: EnginePrompt,
    *,
    adds_bos: bool = False,
    steps: Iterable[PreprocessingStep] = (),
) -> PromptComparison:
    """Render a chat with Python's Jinja, and compare that with an engine's prompt.

    `adds_bos` allows the engine's text to lack BOS. `steps` are what the engine may have done to the chat first.
    Each of them is applied if it brings the prompts closer, or if it makes Python raise the engine's error.
    """
    expected = _render_in_python(model, template, given, actual.text)
    if adds_bos and not actual.error:
        actual = replace(actual, text=with_bos_restored(model, actual.text, expected.text))
    comparison = PromptComparison(model, template, given.chat, given, expected, actual)
    if actual.error:
        for candidate in map(comparison.after, steps):
            if candidate.expected.error and candidate.expected.error_message in actual.error:
                return candidate
        return comparison
    steps = list(steps)
    while not comparison.agrees:
        candidates = map(comparison.after, steps)
        closer = next((other for other in candidates if comparison.is_closer_with(other.expected)), None)
        if not closer:
            break
        comparison = closer
    return comparison


def compare_as_served(model: Model, renderer: Renderer, chat: Chat) -> PromptComparison | None:
    """Have an engine on this machine render a chat, and compare, allowing for all that servers do to a chat first.

    Returns None if even Python's Jinja raises on the chat, or if the engine has no way to be asked for it.
    """
    template = template_among(renderer.templates, chat)
    if not template or rendering(model, template, chat).error:
        return None
    before = datetime.now()
    try:
        actual = renderer.render(template, chat)
    except InapplicableError:
        return None
    steps = server_steps(model, template, (before, datetime.now()), renderer.tokens)
    if template.has_byte_order_mark:  # chat.copies reports that
        actual = replace(actual, text=actual.text.removeprefix("\ufeff"))
    comparison = compare_prompts(model, template, TemplateInput(chat), actual, adds_bos=renderer.adds_bos, steps=steps)
    if renderer.ignores_jinja and not actual.error and not comparison.agrees:
        # Its template language has one way to write JSON, so no template could mend this.
        is_alike = _with_canonical_json(comparison.actual.text) == _with_canonical_json(comparison.expected.text)
        return replace(comparison, differs_only_in_json=is_alike)
    return comparison


def _render_in_python(model: Model, template: Template, given: TemplateInput, engine_text: str) -> Rendering:
    def render_at(time: datetime) -> Rendering:
        return rendering(model, template, replace(given, time=time).variables, time)

    result = render_at(given.time)
    if given.is_time_unknown and not result.error:
        text = _with_engines_time(render_at(CLOCK).text, render_at(_UNLIKE_CLOCK).text, engine_text)
        return replace(result, text=text) if text else result
    return result


def _with_engines_time(prompt: str, at_another_time: str, engine_text: str) -> str | None:
    """Copy the date and time from the engine's prompt into Python's, since a remote time of day cannot be guessed.

    The words that depend on the time are those in which Python's prompts at two times differ.
    """
    pieces, other_pieces = _WORD.split(prompt), _WORD.split(at_another_time)
    if len(pieces) != len(other_pieces) or pieces == other_pieces:
        return None
    timed = [index for index, piece in enumerate(pieces) if piece != other_pieces[index]]
    pattern = ""
    for index in range(max(0, timed[0] - _PIECES_BEFORE_A_DATE), timed[-1] + 1):
        # Text that was decoded from ids may have lost or gained spaces.
        pattern += r"(\w{1,12})" if index in timed else r"\s*".join(map(re.escape, pieces[index].split(" ")))
    match = re.search(pattern, engine_text)
    if not match:
        return None
    for index, word in zip(timed, match.groups(), strict=True):
        pieces[index] = word
    return "".join(pieces)


def _with_canonical_json(text: str) -> str:
    """Rewrite each JSON object in a text, or list of them, with one spacing, escaping and order of keys."""
    for start in re.finditer(r'(\[\s*)?\{\s*"', text):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(text, start.start())
            return text[: start.start()] + json.dumps(value, sort_keys=True) + _with_canonical_json(text[end:])
    return text
