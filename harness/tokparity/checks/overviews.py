"""What a few checks tell the report beside their findings, since they have done the work for it."""

from contextlib import suppress
from typing import Any

from tokparity.backends.backend import EngineError, LoadError
from tokparity.backends.protocol import Chat
from tokparity.checks.consumers.settings import stop_tokens
from tokparity.checks.conversations.support import features
from tokparity.checks.loading import working_backend
from tokparity.checks.reply.parsers import parser_flags
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import BlockedError, BrokenFileError
from tokparity.core.results import Overview
from tokparity.core.storage import digest
from tokparity.facts.chat import conversation, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.facts.roles import engine_view, expected_bos_eos, file_views


def of_files(model: Model, _: str) -> Overview:
    if model.release.problems:
        return Overview()
    return Overview(tokens=file_views(model), fingerprints=fingerprints(model))


def of_template(model: Model, _: str) -> Overview:
    conversation(model)  # raises unless there is a template that renders a plain chat
    return Overview(features=features(model))


def of_engine(model: Model, column: str) -> Overview:
    backend = working_backend(model, column)
    return Overview(tokens={column: engine_view(backend)}, build=backend.description.get("build"))


def of_stops(model: Model, column: str) -> Overview:
    """Tell what makes the engine stop, unless it already stops on every token that it should."""
    backend = working_backend(model, column)
    setting = backend.kind.stop_setting
    if not setting or "stops" not in backend.description:
        return Overview()
    stops = stop_tokens(model)
    if stops.texts.keys() <= set(backend.description["stops"]):
        return Overview()
    if setting.where:
        return Overview(settings={column: {setting.where: setting.write(stops)}})
    return Overview(flags={column: {"stops": setting.write(stops)}})


def of_parsers(model: Model, column: str) -> Overview:
    flags = parser_flags(model, working_backend(model, column))
    return Overview(flags={column: {"parsers": flags}} if flags else None)


_TEXTS = {
    "prose": ["Yes, and no. It's the river's THIRD bend; we'll see!", "Größe, café, Việt", "Река 川の水 नदी نهر 강 🌊"],
    "numbers": ["1 22 333 4444 1234567", "3.14, -0.5% and 1,000", "a1 b22\n\n3"],
    "code": ["def f(x):\n    return {'a': x[0] != 1}\n", " a  b\t\tc \r\n\n\n d ", '<a href="/b">&amp;</a>'],
}
_USER, _ASSISTANT = {"role": "user", "content": " How deep is it?\n"}, {"role": "assistant", "content": "Two metres."}
_PARAMETERS = {"type": "object", "properties": {"place": {"type": "string", "description": "Where."}}, "required": []}
_TOOL = {"type": "function", "function": {"name": "depth", "description": "How deep.", "parameters": _PARAMETERS}}
_CALL = {"id": "call00002", "type": "function", "function": {"name": "depth", "arguments": {"place": "Passau"}}}
_ROUND: list[dict[str, Any]] = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": "call00002", "name": "depth", "content": "2 m"},
]
_CHATS: dict[str, Chat] = {
    "one question": {"messages": [_USER], "add_generation_prompt": True},
    "a system message": {"messages": [{"role": "system", "content": "Be exact."}, _USER]},
    "several turns": {"messages": [_USER, _ASSISTANT, _USER, _ASSISTANT]},
    "a thought": {"messages": [_USER, {**_ASSISTANT, "reasoning_content": "Look.", "thinking": "Look."}]},
    "a tool call": {"messages": [_USER, *_ROUND], "tools": [_TOOL], "add_generation_prompt": True},
}


def fingerprints(model: Model) -> dict[str, str]:
    """One that cannot be worked out is left out, which the gate counts as a change."""
    vocabulary, found = model.vocabulary, dict[str, object]()
    markers = sorted(vocabulary.added_by_id.items())
    found["the vocabulary"] = sorted(
        item for item in vocabulary.tokens.items() if item[0] not in vocabulary.added_by_id
    )
    found["the added tokens"] = [(at, marker.text, marker.special, sorted(marker.flags)) for at, marker in markers]
    found["the merges or scores"] = model.release.source.ranking()
    with suppress(BrokenFileError, InapplicableError, UnavailableError, BlockedError, LoadError, EngineError):
        found |= {f"the ids of {name}": model.reference.encode(texts) for name, texts in _TEXTS.items()}
        found["the ids around plain text"] = expected_bos_eos(model)
    with suppress(BlockedError):
        for name, chat in _CHATS.items() if model.release.template else ():
            found[f"the prompt of a chat with {name}"] = rendered_or_refusal(model, template_for(model, chat), chat)
    return {name: digest(value)[:12] for name, value in found.items()}
