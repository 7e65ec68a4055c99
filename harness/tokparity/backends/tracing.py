"""The operations that a template performs as it renders, each written so that another engine can repeat it alone."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from contextlib import suppress
from typing import Any

import jinja2
from jinja2 import sandbox
from jinja2.runtime import Context

from tokparity.backends.rendering import Operation, literal

_LONGEST = 4000  # characters of an expression
_MOST = 400


class Tracing(sandbox.ImmutableSandboxedEnvironment):
    """Where an operation is among `imitated`, it gives that text or truth in place of its own."""

    intercepted_binops = frozenset(("+", "-", "*", "/", "//", "%", "**"))

    def __init__(self, imitated: dict[str, str], **options: Any) -> None:
        super().__init__(optimized=False, finalize=self._printed, **options)
        self.imitated = imitated
        self.operations: dict[str, Operation] = {}

    def watch(self) -> None:
        """Once it has all its filters."""
        for table, sign, noun in ((self.filters, " | ", "filter"), (self.tests, " is ", "test")):
            for name in filter(str.isidentifier, table):
                table[name] = self._watched(table[name], f"the {noun} {name}", sign + name)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        result = super().call(context, function, *arguments, **named)
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        if not isinstance(owner := getattr(method, "__self__", None), str | list | dict):
            return result
        named = {name: value for name, value in named.items() if name not in ("_loop_vars", "_block_vars")}
        name = method.__name__
        return self._seen(f"the method {name}", result, lambda: f"{_value(owner)}.{name}({_list(arguments, named)})")

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        result = super().call_binop(context, operator, left, right)
        if operator == "+" and type(left) is type(right) is str:  # by far the most, and alike everywhere
            return result
        return self._seen(f"the operator {operator}", result, lambda: f"{_value(left)} {operator} {_value(right)}")

    def getitem(self, owner: Any, key: Any) -> Any:
        result = super().getitem(owner, key)
        if isinstance(owner, dict):
            return result
        return self._seen("an index", result, lambda: f"{_value(owner)}[{_value(key)}]")

    @jinja2.pass_context  # or it would be applied as the template is compiled
    def _printed(self, _: Context, value: Any) -> Any:
        if isinstance(value, str | jinja2.Undefined):
            return value
        return self._seen("printing a value that is not text", str(value), lambda: _value(value))

    def _watched(self, function: Any, construct: str, written: str) -> Callable[..., Any]:
        @functools.wraps(function)
        def watched(*arguments: Any, **named: Any) -> Any:
            value, *rest = arguments[hasattr(function, "jinja_pass_arg") :]
            result = function(*arguments, **named)
            options = bool(rest or named)
            return self._seen(construct, result, lambda: _value(value) + written + f"({_list(rest, named)})" * options)

        return watched

    def _seen(self, construct: str, result: Any, write: Callable[[], str]) -> Any:
        if isinstance(result, Iterator):
            result = iter(sample := list(result))
        else:
            sample = result
        with suppress(TypeError):  # an operand that cannot be written down
            expression = write()
            if len(expression) <= _LONGEST and len(self.operations) < _MOST and expression not in self.operations:
                shown, text = _shown(expression, sample)
                self.operations[expression] = Operation(
                    line=_line(), construct=construct, expression=expression, shown=shown, text=text
                )
            if (other := self.imitated.get(expression)) is not None and isinstance(result, str | bool):
                return other == "true" if isinstance(result, bool) else other
        return result


def _shown(expression: str, result: object) -> tuple[str, str]:
    """An expression that prints the result without relying on how an engine prints values, and what it prints."""
    if isinstance(result, bool):
        return f"'true' if ({expression}) else 'false'", str(result).lower()
    if isinstance(result, str | int | float):
        return expression, str(result)
    if isinstance(result, list | tuple | MappingView) and not isinstance(result, Mapping):
        return f"({expression}) | list | length", str(len(result))
    return f"'' if ({expression}) else ''", ""


def _value(value: object) -> str:
    return "nothing" if isinstance(value, jinja2.Undefined) else literal(value)


def _list(arguments: Iterable[object], named: dict[str, object]) -> str:
    return ", ".join([*map(_value, arguments), *(f"{name}={_value(value)}" for name, value in named.items())])


def _line() -> int:
    frame = inspect.currentframe()
    while frame and "__jinja_template__" not in frame.f_globals:
        frame = frame.f_back
    return int(frame.f_globals["__jinja_template__"].get_corresponding_lineno(frame.f_lineno)) if frame else 0
