"""The assistant's messages that a server must hand back as they were said."""

from dataclasses import dataclass
from typing import Any

from tokparity.inputs.chats import ANSWER, ARGUMENT, REASONING, Message


@dataclass(frozen=True)
class AssistantMessage:
    content: str = ""
    reasoning: str = ""
    calls: tuple[tuple[str, dict[str, Any]], ...] = ()

    def message(self, reasoning_keys: list[str]) -> Message:
        calls = [
            {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for number, (name, arguments) in enumerate(self.calls, 1)
        ]
        thoughts = dict.fromkeys(reasoning_keys if self.reasoning else (), self.reasoning)
        return {"role": "assistant", "content": self.content, **thoughts, **({"tool_calls": calls} if calls else {})}

    @property
    def tools(self) -> list[dict[str, Any]]:
        return [
            {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": _schema(arguments)}}
            for name, arguments in self.calls
        ]


def _schema(value: object) -> dict[str, Any]:
    if isinstance(value, dict):
        properties = {key: _schema(item) | {"description": f"The {key}."} for key, item in value.items()}
        return {"type": "object", "properties": properties, "required": list(value)}
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0])}
    return {"type": {str: "string", int: "integer", float: "number", bool: "boolean"}[type(value)]}


# Keys are in alphabetical order, since some templates sort them and some grammars keep to the schema's order.
_LEVEL = "water_level", {"days": 2, "town": ARGUMENT}
_NOTE = {
    "code": "1200",
    "options": {"draft": True, "scale": 0.5, "tags": ["east", "west"]},
    "text": 'Say "hi",\nC:\\maps & é 字.',
}

# Some of its characters are split across tokens in every vocabulary.
PLAIN = AssistantMessage(content=f"Déjà vu: 鱻 🦜\n{ANSWER}")
THINKING = AssistantMessage(content=ANSWER, reasoning=REASONING)
CALL = AssistantMessage(reasoning=REASONING, calls=(_LEVEL,))
PARALLEL = AssistantMessage(calls=(_LEVEL, ("rainfall", {"region": "Bavaria"})))
ARGUMENTS = AssistantMessage(calls=(("write_note", _NOTE),))
REPLIES = (PLAIN, THINKING, CALL, PARALLEL, ARGUMENTS)
