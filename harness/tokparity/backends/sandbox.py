"""The worker that runs chat templates in Jinja's sandbox, set up as transformers sets it up."""

from __future__ import annotations

import functools
import inspect
import json
import re
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import ext, meta, nodes
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from tokparity.backends.kinds import minijinja
from tokparity.backends.memory import MAX_MEMORY, limit_memory
from tokparity.backends.rendering import (
    MAX_OUTPUT,
    Operation,
    ParsedTemplate,
    RefusedError,
    Rendering,
    literal,
    with_defaults,
)

_MOST_ADDED_TEXT = 100_000  # characters beside the chat's; an engine would seem to hang on such a prompt
_GROWTH = 20  # how many times as long a chat's text may become, as a template escapes and indents it
_LONGEST_EXPRESSION = 4000  # characters
_MOST_OPERATIONS = 400
# Unicode keeps these characters out of every text, so they can stand for the edges of a mask.
_MASK_EDGES = {"_mask_start": "\ufdd0", "_mask_end": "\ufdd1"}
_DICT_ATTRIBUTES = frozenset(dir(dict))
_COMMON_TYPES = (LoopContext, Namespace, str, dict)

limit_memory()


class Sandbox:
    """One template. Only plain data can cross the pipe, so a Rendering is returned as a dict of its fields."""

    def __init__(self, source: str) -> None:
        self.source = source

    def parse(self) -> ParsedTemplate:
        return _compile(self.source)[1]

    def render(self, variables: dict[str, Any], time: str) -> dict[str, Any]:
        template, parsed = _compile(self.source)
        return vars(_render(template, variables, time, with_mask=parsed["has_mask"]))

    def render_many(self, chats: list[dict[str, Any]], time: str, with_masks: bool) -> list[dict[str, Any]]:
        """Render each set of variables, without noting the template's lines, which takes longer than rendering."""
        template, parsed = _compile(self.source)
        with_mask = with_masks and parsed["has_mask"]
        return [vars(_render(template, variables, time, with_mask=with_mask, with_lines=False)) for variables in chats]

    def trace(
        self, variables: dict[str, Any], time: str, overrides: dict[str, str]
    ) -> tuple[dict[str, Any], list[Operation]]:
        """Render, and also list the operations that the template evaluated."""
        environment = _TracingEnvironment(overrides)
        rendering = _render(environment.from_string(self.source), variables, time)
        return vars(rendering), list(environment.operations.values())

    def render_without_python(self, variables: dict[str, Any]) -> tuple[str, str | None]:
        """Return minijinja's text and its error message. Running it here saves a second worker."""
        try:
            return minijinja.rendered(self.source, with_defaults(variables)), None
        except Exception as error:
            return "", str(error) or type(error).__name__

    def close(self) -> None:
        pass


class _GenerationBlock(ext.Extension):
    """`{% generation %}` marks the text that is trained on. It prints its edges only if _MASK_EDGES is passed."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (nodes.Output([nodes.Name(name, "load", lineno=line)], lineno=line) for name in _MASK_EDGES)
        return nodes.Scope([start, *body, end], lineno=line)


def _spans_between_edges(text: str) -> list[tuple[int, int]]:
    """Return the masked spans, as offsets in the text without its edge characters."""
    edges = re.finditer("|".join(_MASK_EDGES.values()), text)
    offsets = [edge.start() - earlier_edges for earlier_edges, edge in enumerate(edges)]
    return list(zip(offsets[::2], offsets[1::2], strict=False))


class _ChatEnvironment(ImmutableSandboxedEnvironment):
    """Jinja with the options, filters and functions that transformers gives a chat template."""

    def __init__(self, **options: Any) -> None:
        extensions = [_GenerationBlock, ext.loopcontrols]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions, **options)
        self._safe_attributes: dict[tuple[type, str], bool] = {}
        self.filters["tojson"] = _to_json
        self.globals["raise_exception"] = _refuse

    def getattr(self, owner: Any, name: str) -> Any:
        """Give `message.role` what Jinja gives it, without the exception that Jinja raises and catches on the way."""
        if type(owner) is dict and name in owner and name not in _DICT_ATTRIBUTES:
            return owner[name]
        return super().getattr(owner, name)

    def is_safe_attribute(self, owner: Any, name: str, value: Any) -> bool:
        """Ask Jinja once for each attribute of the commonest types. Its answer depends only on type and name."""
        if type(owner) not in _COMMON_TYPES:
            return super().is_safe_attribute(owner, name, value)
        key = type(owner), name
        if key not in self._safe_attributes:
            self._safe_attributes[key] = super().is_safe_attribute(owner, name, value)
        return self._safe_attributes[key]


def _refuse(message: str) -> NoReturn:
    raise RefusedError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@functools.lru_cache(maxsize=16)
def _compile(source: str) -> tuple[jinja2.Template, ParsedTemplate]:
    environment = _ChatEnvironment()
    try:
        tree = environment.parse(source)
        parsed = _contents(tree)  # this comes first, because compiling folds the tree's constants
        return environment.from_string(tree), parsed
    except jinja2.TemplateSyntaxError as error:
        raise SyntaxError(f"line {error.lineno}: {error.message}") from None


def _contents(tree: nodes.Template) -> ParsedTemplate:
    literals = [(node.lineno, node.data) for node in tree.find_all(nodes.TemplateData)]
    literals += [(node.lineno, node.value) for node in _strings_in(tree)]
    keys = [(node.lineno, node.attr) for node in tree.find_all(nodes.Getattr)]
    names = [(node.lineno, node.name) for node in tree.find_all(nodes.Name)]
    compared_to = defaultdict[str, list[str]](list)
    for comparison in tree.find_all(nodes.Compare):
        if isinstance(comparison.expr, nodes.Name):
            compared_to[comparison.expr.name] += [node.value for node in _strings_in(comparison)]
    variables = meta.find_undeclared_variables(tree)
    called = {call.node.name for call in tree.find_all(nodes.Call) if isinstance(call.node, nodes.Name)}
    return {
        "variables": {name: list(dict.fromkeys(compared_to[name])) for name in sorted(variables - _MASK_EDGES.keys())},
        "functions": sorted(variables & called - {macro.name for macro in tree.find_all(nodes.Macro)}),
        "literals": [text for _, text in literals],
        "lines": {word: line for line, word in sorted([*literals, *keys, *names], reverse=True)},
        "has_mask": not variables.isdisjoint(_MASK_EDGES),
    }


def _strings_in(tree: nodes.Node) -> list[nodes.Const]:
    return [node for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]


def _render(
    template: jinja2.Template, variables: dict[str, Any], time: str, *, with_mask: bool = False, with_lines: bool = True
) -> Rendering:
    """Render piece by piece, to note each piece's line and to stop at a limit. Breaking a limit raises."""
    variables = with_defaults(variables) | {"strftime_now": datetime.fromisoformat(time).strftime}
    room_for_the_chat = 0  # repr is slow, so this is measured only once the output is long
    pieces = []
    python_lines = []  # each offset, with its line in the Python that Jinja compiled the template to
    size = 0
    error_type, error_message = None, ""
    output: Any = template.root_render_func(template.new_context(variables))
    try:
        for piece in output:
            pieces.append(piece)
            if with_lines:
                python_lines.append((size, output.gi_frame.f_lineno))
            size += len(piece)
            if size > _MOST_ADDED_TEXT:
                room_for_the_chat = room_for_the_chat or _GROWTH * len(repr(variables))
                if size > MAX_OUTPUT + room_for_the_chat:
                    raise OverflowError(f"the output is over the limit of {MAX_OUTPUT:,} characters")
    except MemoryError:
        raise MemoryError(f"rendering takes over {MAX_MEMORY // 2**30} GiB") from None
    except (OverflowError, RecursionError):
        raise
    except Exception as error:
        error_type, error_message = type(error).__name__, str(error)
        frames = traceback.walk_tb(error.__traceback__)
        python_lines += [(size, line) for frame, line in frames if frame.f_code.co_filename == template.filename]
    if size > _MOST_ADDED_TEXT + room_for_the_chat:
        raise OverflowError(f"it writes {size:,} characters, and may add {_MOST_ADDED_TEXT:,} of its own to a chat")
    mask = []
    if with_mask and not error_type:
        mask = _spans_between_edges(_render(template, variables | _MASK_EDGES, time, with_lines=False).text)
    template_lines = {line: template.get_corresponding_lineno(line) for line in {line for _, line in python_lines}}
    return Rendering(
        text="".join(pieces).encode("utf-8", "replace").decode(),
        lines=[(offset, template_lines[line]) for offset, line in python_lines],
        mask=mask,
        error_type=error_type,
        error_message=error_message,
    )


class _TracingEnvironment(_ChatEnvironment):
    """Records each operation that a template evaluates, so that another engine can repeat it alone.

    `overrides` maps an operation's expression to the result that it must give in place of Python's.
    """

    intercepted_binops = frozenset(("+", "-", "*", "/", "//", "%", "**"))

    def __init__(self, overrides: dict[str, str]) -> None:
        super().__init__(optimized=False, finalize=self._print)
        self.overrides = overrides
        self.operations: dict[str, Operation] = {}
        for name in filter(str.isidentifier, self.filters):
            self.filters[name] = self._recording(self.filters[name], f"the filter {name}", f" | {name}")
        for name in filter(str.isidentifier, self.tests):
            self.tests[name] = self._recording(self.tests[name], f"the test {name}", f" is {name}")

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        result = super().call(context, function, *arguments, **named)
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        owner = getattr(method, "__self__", None)
        if not isinstance(owner, str | list | dict):
            return result
        named = {key: value for key, value in named.items() if key not in ("_loop_vars", "_block_vars")}
        name = method.__name__
        return self._record(
            f"the method {name}", result, lambda: f"{_operand(owner)}.{name}({_arguments(arguments, named)})"
        )

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        result = super().call_binop(context, operator, left, right)
        if operator == "+" and type(left) is type(right) is str:  # by far the commonest, and alike in every engine
            return result
        return self._record(
            f"the operator {operator}", result, lambda: f"{_operand(left)} {operator} {_operand(right)}"
        )

    def getitem(self, owner: Any, key: Any) -> Any:
        result = super().getitem(owner, key)
        if isinstance(owner, dict):
            return result
        return self._record("an index", result, lambda: f"{_operand(owner)}[{_operand(key)}]")

    @jinja2.pass_context  # without this, Jinja would apply it while it compiles the template
    def _print(self, _: Context, value: Any) -> Any:
        if isinstance(value, str | jinja2.Undefined):
            return value
        return self._record("printing a value that is not text", str(value), lambda: _operand(value))

    def _recording(self, function: Any, construct: str, syntax: str) -> Callable[..., Any]:
        """Wrap a filter or a test so that its calls are recorded."""

        @functools.wraps(function)
        def recording(*arguments: Any, **named: Any) -> Any:
            value, *options = arguments[1:] if hasattr(function, "jinja_pass_arg") else arguments

            def write_expression() -> str:
                applied = _operand(value) + syntax
                return f"{applied}({_arguments(options, named)})" if options or named else applied

            return self._record(construct, function(*arguments, **named), write_expression)

        return recording

    def _record(self, construct: str, result: Any, write_expression: Callable[[], str]) -> Any:
        """Record one operation, and return the result that the template goes on with."""
        value = result
        if isinstance(result, Iterator):
            value = list(result)
            result = iter(value)
        try:
            expression = write_expression()
        except TypeError:  # an operand cannot be written as a literal
            return result
        has_room = len(expression) <= _LONGEST_EXPRESSION and len(self.operations) < _MOST_OPERATIONS
        if has_room and expression not in self.operations:
            printing, printed = _printing(expression, value)
            self.operations[expression] = Operation(
                line=_current_line(), construct=construct, expression=expression, printing=printing, printed=printed
            )
        if expression not in self.overrides or not isinstance(result, str | bool):
            return result
        override = self.overrides[expression]
        return override == "true" if isinstance(result, bool) else override


def _printing(expression: str, result: object) -> tuple[str, str]:
    """Return an expression that prints the result without relying on how an engine prints values, and its output."""
    if isinstance(result, bool):
        return f"'true' if ({expression}) else 'false'", str(result).lower()
    if isinstance(result, str | int | float):
        return expression, str(result)
    if isinstance(result, list | tuple | MappingView) and not isinstance(result, Mapping):
        return f"({expression}) | list | length", str(len(result))
    return f"'' if ({expression}) else ''", ""


def _operand(value: object) -> str:
    """Write a value as Jinja. An undefined value becomes a variable that nothing defines."""
    return "nothing" if isinstance(value, jinja2.Undefined) else literal(value)


def _arguments(positional: Iterable[object], named: dict[str, object]) -> str:
    keywords = [f"{name}={_operand(value)}" for name, value in named.items()]
    return ", ".join([*map(_operand, positional), *keywords])


def _current_line() -> int:
    """Return the template line that is being evaluated, or 0 if none is."""
    frame = inspect.currentframe()
    while frame and "__jinja_template__" not in frame.f_globals:
        frame = frame.f_back
    return int(frame.f_globals["__jinja_template__"].get_corresponding_lineno(frame.f_lineno)) if frame else 0
