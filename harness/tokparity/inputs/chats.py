"""The fixed chats that templates are rendered on. Each text is distinct, so that it can be found in a prompt."""

from collections.abc import Mapping
from typing import Any, cast

from tokparity.backends.protocol import Chat

Message = dict[str, Any]

QUESTION = "Name one long river"
ANSWER = "The Danube flows east"
FOLLOW_UP = "Which sea does it reach"
REASONING = "Recall some maps first"
ARGUMENT = "Regensburg"

SYSTEM: Message = {"role": "system", "content": "Keep every answer brief."}
USER: Message = {"role": "user", "content": QUESTION}
ASSISTANT: Message = {"role": "assistant", "content": ANSWER}
USER_AGAIN: Message = {"role": "user", "content": FOLLOW_UP}
# Templates differ in the key from which they read reasoning.
THINKING: Message = ASSISTANT | {"reasoning_content": REASONING, "thinking": REASONING}
TOOL_CALL: Message = {
    "role": "assistant",
    "content": "",
    "tool_calls": [
        {"id": "call00001", "type": "function", "function": {"name": "water_level", "arguments": {"town": ARGUMENT}}}
    ],
}
TOOL_RESULT: Message = {"role": "tool", "tool_call_id": "call00001", "name": "water_level", "content": "312 cm"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "water_level",
            "description": "The river's level in a town.",
            "parameters": {
                "type": "object",
                "properties": {"town": {"type": "string", "description": "The town."}},
                "required": ["town"],
            },
        },
    }
]

PLAIN_CHATS: tuple[Chat, ...] = (
    {"messages": [USER], "add_generation_prompt": True},
    {"messages": [SYSTEM, USER], "add_generation_prompt": True},
    {"messages": [USER, ASSISTANT], "add_generation_prompt": False},
    {"messages": [SYSTEM, USER, ASSISTANT, USER_AGAIN], "add_generation_prompt": True},
    {"messages": [USER, ASSISTANT, USER_AGAIN], "add_generation_prompt": True},
)
CHATS: tuple[Chat, ...] = (
    *PLAIN_CHATS,
    {"messages": [{"role": "user", "content": "  Sum these:\n\n1 and 22, é 字 🙂\n"}], "add_generation_prompt": True},
    {"messages": [USER, THINKING], "add_generation_prompt": False},
    {"messages": [USER, TOOL_CALL, TOOL_RESULT], "tools": TOOLS, "add_generation_prompt": True},
)


def with_variables(chat: Chat, variables: Mapping[str, object]) -> Chat:
    """Copy a chat, and set further template variables on it, such as enable_thinking."""
    return cast(Chat, {**chat, **variables})


def on_one_line(chat: Chat) -> str:
    """Show the messages of a chat, for the example in a finding."""
    return " / ".join(f"{message['role']}: {message['content']}" for message in chat["messages"])
