"""Tool calls whose arguments have every JSON type, and calls of several tools with their results."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from tokparity.backends.protocol import Chat
from tokparity.inputs.chats import Message

ARGUMENT_NAME = "reading"
QUESTION = "Question 1 here."
_FUNCTIONS = ("gauge", "forecast", "almanac")
_SCALARS = (7301, True, False, 0, -2.5, "", "0042", 'It\'s "so".', None)
_CONTAINERS: list[Any] = [[], {}, [7301, 7302], ["left", "right"], [False], {"bank": False}, [{"bank": None}]]
FIXED_ARGUMENTS = (*_SCALARS, *_CONTAINERS)
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def json_type(value: object) -> str:
    return _JSON_TYPES.get(type(value), "null")


def argument_values() -> st.SearchStrategy[Any]:
    keys = st.sampled_from(["bank", "days"])
    return st.recursive(
        st.sampled_from(_SCALARS),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
        max_leaves=4,
    )


def _tool(name: str, properties: dict[str, Any]) -> dict[str, Any]:
    town = {"type": "string", "description": "Where."}
    parameters = {"type": "object", "properties": {"town": town, **properties}, "required": ["town"]}
    return {"type": "function", "function": {"name": name, "description": "Reads a river.", "parameters": parameters}}


@dataclass(frozen=True)
class CallsAndResults:
    """Calls of different tools, and their results."""

    order: Sequence[int] = (0, 1)  # for each result as it is sent, the position of its call
    is_parallel: bool = True  # if not, each call is followed by its result
    has_ids: bool = True
    has_names: bool = True  # each result names its tool

    def __str__(self) -> str:
        words = "parallel calls of different tools" if self.is_parallel else "one call after another"
        if not self.has_ids:
            words += ", with no tool_call_id"
        if not self.has_names:
            words += ", whose results have no name"
        if list(self.order) != sorted(self.order):
            words += ", answered in another order"
        return f"a chat with {words}"

    @property
    def is_unambiguous(self) -> bool:
        """Only an id or a name can tell whose result it is, if the results come in another order than the calls."""
        return list(self.order) == sorted(self.order) or (self.is_parallel and (self.has_ids or self.has_names))

    def chat(self) -> Chat:
        calls = [self._call(position) for position in sorted(self.order)]
        results = [self._result(position) for position in self.order]
        messages: list[Message] = [{"role": "user", "content": QUESTION}]
        if self.is_parallel:
            messages += [{"role": "assistant", "content": "", "tool_calls": calls}, *results]
        else:
            for call, result in zip(calls, results, strict=True):
                messages += [{"role": "assistant", "content": "", "tool_calls": [call]}, result]
        tools = [_tool(name, {}) for name in _FUNCTIONS[: len(calls)]]
        return {"messages": messages, "tools": tools, "add_generation_prompt": True}

    @staticmethod
    def function(position: int) -> str:
        return _FUNCTIONS[position]

    @staticmethod
    def call_id(position: int) -> str:
        return f"call{position:05}"  # Mistral's templates take only ids of nine characters

    @staticmethod
    def result_text(position: int) -> str:
        return f"Result {position} here."

    def _call(self, position: int) -> dict[str, Any]:
        function = {"name": self.function(position), "arguments": {"town": f"Town {position} here."}}
        call = {"type": "function", "function": function}
        return call | {"id": self.call_id(position)} if self.has_ids else call

    def _result(self, position: int) -> Message:
        result: Message = {"role": "tool", "content": self.result_text(position)}
        if self.has_ids:
            result["tool_call_id"] = self.call_id(position)
        if self.has_names:
            result["name"] = self.function(position)
        return result


def exchanges() -> st.SearchStrategy[CallsAndResults]:
    orders = st.permutations([0, 1]) | st.permutations([0, 1, 2])
    true_first = st.sampled_from([True, False])
    drawn = st.builds(CallsAndResults, order=orders, is_parallel=true_first, has_ids=true_first, has_names=true_first)
    return drawn.filter(lambda exchange: exchange.is_unambiguous)


def fixed_exchanges() -> list[CallsAndResults]:
    """List every exchange of two calls, the commonest first."""
    both = (True, False)
    options = itertools.product([(0, 1), (1, 0)], both, both, both)
    every = [
        CallsAndResults(order, is_parallel, has_ids, has_names) for order, has_ids, has_names, is_parallel in options
    ]
    return [exchange for exchange in every if exchange.is_unambiguous]


def chat_with_arguments(arguments: dict[str, Any]) -> Chat:
    """Make a chat with one call, which has these arguments besides a town."""
    chat = CallsAndResults(order=[0]).chat()
    chat["messages"][1]["tool_calls"][0]["function"]["arguments"] |= arguments
    # The definition is the same whatever the value is, so that only the call can change the prompt.
    chat["tools"] = [_tool(_FUNCTIONS[0], {ARGUMENT_NAME: {"type": "string", "description": "What."}})]
    return chat
