"""The assistant's messages that a server must hand back as the model wrote them."""

from dataclasses import dataclass
from typing import Any

from tokparity.inputs.chats import ANSWER, ARGUMENT, REASONING, Message


@dataclass(frozen=True)
class AssistantMessage:
    """A reply as a client should get it. Each call is a tool's name with its arguments."""

    content: str = ""
    reasoning: str = ""
    calls: tuple[tuple[str, dict[str, Any]], ...] = ()

    def message(self, reasoning_keys: list[str]) -> Message:
        """Write the reply as a chat message, with its reasoning under each key that a template may read."""
        message: Message = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message |= dict.fromkeys(reasoning_keys, self.reasoning)
        if self.calls:
            message["tool_calls"] = [
                {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
                for number, (name, arguments) in enumerate(self.calls, 1)
            ]
        return message

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The definitions of the tools that the reply calls."""
        return [
            {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": _schema(arguments)}}
            for name, arguments in self.calls
        ]


def _schema(value: object) -> dict[str, Any]:
    """Make the JSON schema that this value fits."""
    if isinstance(value, dict):
        properties = {key: _schema(member) | {"description": f"The {key}."} for key, member in value.items()}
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
