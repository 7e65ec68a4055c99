"""What some checks add to the report beside their findings, such as the table of special tokens.

A check names one of the `of_` functions as its `overview`. That is called with the cell's model and column.
"""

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

# The inputs of the fingerprints. Baselines store those by name, so no name or input may ever change.
_TEXTS = {
    "prose": ["Yes, and no. It's the river's THIRD bend; we'll see!", "Größe, café, Việt", "Река 川の水 नदी نهر 강 🌊"],
    "numbers": ["1 22 333 4444 1234567", "3.14, -0.5% and 1,000", "a1 b22\n\n3"],
    "code": ["def f(x):\n    return {'a': x[0] != 1}\n", " a  b\t\tc \r\n\n\n d ", '<a href="/b">&amp;</a>'],
}
_USER = {"role": "user", "content": " How deep is it?\n"}
_ASSISTANT = {"role": "assistant", "content": "Two metres."}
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


def of_files(model: Model, _: str) -> Overview:
    """Give the special tokens that each file names, and the fingerprints, unless a file cannot be read."""
    if model.release.problems:
        return Overview()
    return Overview(tokens=file_views(model), fingerprints=fingerprints(model))


def of_template(model: Model, _: str) -> Overview:
    """Give the table of chat features that the template supports."""
    conversation(model)  # raises unless there is a template that renders a plain chat
    return Overview(features=features(model))


def of_engine(model: Model, column: str) -> Overview:
    """Give the special tokens that the engine has loaded, its build, and the flag that it needs for remote code."""
    backend = working_backend(model, column)
    needs_trust = model.entry.trust_remote_code and backend.kind.trust_flag
    return Overview(
        tokens={column: engine_view(backend)},
        flags={column: {"code": backend.kind.trust_flag}} if needs_trust else None,
        build=backend.description.get("build"),
    )


def of_stops(model: Model, column: str) -> Overview:
    """Give the setting that makes the engine stop, unless it already stops on every token that it should."""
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
    """Give the flags that choose a server's parsers for this model's tool calls and reasoning."""
    flags = parser_flags(model, working_backend(model, column))
    return Overview(flags={column: {"parsers": flags}} if flags else None)


def fingerprints(model: Model) -> dict[str, str]:
    """Return digests of what the release does, by which the gate sees a change that was made alike in every file.

    One that cannot be worked out is left out, and the gate counts that as a change.
    """
    vocabulary = model.vocabulary
    added = vocabulary.added_by_id
    added_tokens = [added[token_id] for token_id in sorted(added)]
    facts: dict[str, object] = {
        "the vocabulary": sorted(entry for entry in vocabulary.tokens.items() if entry[0] not in added),
        "the added tokens": [(token.id, token.text, token.special, sorted(token.flags)) for token in added_tokens],
        "the merges or scores": model.release.source.ranking(),
    }
    with suppress(BrokenFileError, InapplicableError, UnavailableError, BlockedError, LoadError, EngineError):
        facts |= {f"the ids of {name}": model.reference.encode(texts) for name, texts in _TEXTS.items()}
        facts["the ids around plain text"] = expected_bos_eos(model)
    if model.release.template:
        with suppress(BlockedError):
            for name, chat in _CHATS.items():
                facts[f"the prompt of a chat with {name}"] = rendered_or_refusal(model, template_for(model, chat), chat)
    return {name: digest(value)[:12] for name, value in facts.items()}
