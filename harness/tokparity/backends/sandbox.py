"""Jinja's sandbox, set up as chat templates expect it."""

from __future__ import annotations

import functools
import json
import re
import traceback
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any, NoReturn

import jinja2
from jinja2 import ext, meta, nodes, sandbox
from jinja2.parser import Parser

from tokparity.backends.kinds import minijinja
from tokparity.backends.memory import MAX_MEMORY, limit_memory
from tokparity.backends.protocol import CLOCK
from tokparity.backends.rendering import MAX_OUTPUT, Operation, Reading, Rendering, with_defaults
from tokparity.backends.tracing import Tracing

_MOST_OWN_TEXT = 100_000  # characters beside the chat's; an engine would seem to hang on such a prompt
_GROWTH = 20  # how many times as long a chat's text may become, as a template escapes and indents it
_LATER = timedelta(days=400, hours=5, minutes=7, seconds=11)
# Unicode keeps these out of every text, so they can stand for the edges of a mask.
_MASK_EDGES = {"_mask_start": "\ufdd0", "_mask_end": "\ufdd1"}

limit_memory()


class _GenerationBlock(ext.Extension):
    """`{% generation %}` marks the text that is trained on, and changes nothing in it."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (nodes.Output([nodes.Name(name, "load", lineno=line)], lineno=line) for name in _MASK_EDGES)
        return nodes.Scope([start, *body, end], lineno=line)


class RefusedError(Exception):
    """The template called raise_exception."""


def _refuse(message: str) -> NoReturn:
    raise RefusedError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _set_up(kind: Any, *arguments: object) -> Any:
    environment = kind(
        *arguments, trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationBlock, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    return environment


def _given(variables: dict[str, Any], now: datetime) -> dict[str, Any]:
    return with_defaults(variables) | {"strftime_now": now.strftime}


@functools.lru_cache(maxsize=16)
def _compile(source: str) -> tuple[jinja2.Template, Reading]:
    environment = _set_up(sandbox.ImmutableSandboxedEnvironment)
    try:
        tree = environment.parse(source)
        reading = _read(tree)  # compiling folds the tree's constants
        return environment.from_string(tree), reading
    except jinja2.TemplateSyntaxError as error:
        raise SyntaxError(f"line {error.lineno}: {error.message}") from None


def _read(tree: nodes.Template) -> Reading:
    written = [(node.lineno, node.data) for node in tree.find_all(nodes.TemplateData)]
    written += [(node.lineno, node.value) for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]
    keys = [(node.lineno, node.attr) for node in tree.find_all(nodes.Getattr)]
    names = [(node.lineno, node.name) for node in tree.find_all(nodes.Name)]
    choices = defaultdict[str, list[str]](list)
    for test in tree.find_all(nodes.Compare):
        if isinstance(test.expr, nodes.Name):
            choices[test.expr.name] += [one.value for one in test.find_all(nodes.Const) if isinstance(one.value, str)]
    variables = meta.find_undeclared_variables(tree)
    return {
        "variables": {name: list(dict.fromkeys(choices[name])) for name in sorted(variables - _MASK_EDGES.keys())},
        "literals": [text for _, text in written],
        "lines": {word: line for line, word in sorted([*written, *keys, *names], reverse=True)},
        "has_mask": not variables.isdisjoint(_MASK_EDGES),
    }


class Sandbox:
    def __init__(self, source: str) -> None:
        self.source = source

    def read(self) -> Reading:
        return _compile(self.source)[1]

    def render(self, variables: dict[str, Any], is_later: bool) -> Rendering:
        given = _given(variables, CLOCK + _LATER if is_later else CLOCK)
        template, reading = _compile(self.source)
        rendering = _render(template, given)
        if reading["has_mask"] and rendering["error"] is None:
            marked = _render(template, given | _MASK_EDGES)["text"]
            edges = [edge.start() - at for at, edge in enumerate(re.finditer("[\ufdd0\ufdd1]", marked))]
            rendering["mask"] = list(zip(edges[::2], edges[1::2], strict=False))
        return rendering

    def render_at(self, variables: dict[str, Any], time: str) -> Rendering:
        return _render(_compile(self.source)[0], _given(variables, datetime.fromisoformat(time)))

    def trace(
        self, variables: dict[str, Any], time: str, imitated: dict[str, str]
    ) -> tuple[Rendering, list[Operation]]:
        (environment := _set_up(Tracing, imitated)).watch()
        rendering = _render(environment.from_string(self.source), _given(variables, datetime.fromisoformat(time)))
        return rendering, list(environment.operations.values())

    def render_without_python(self, variables: dict[str, Any]) -> tuple[str, str | None]:
        """minijinja's text or error. Here, it costs no second worker."""
        try:
            return minijinja.rendered(self.source, with_defaults(variables)), None
        except Exception as error:
            return "", f"{type(error).__name__}: {error}"

    def close(self) -> None:
        pass


def _render(template: jinja2.Template, variables: dict[str, Any]) -> Rendering:
    parts, lines, size, error = [], [], 0, None
    room_for_the_chat = functools.cache(lambda: _GROWTH * len(repr(variables)))
    writing: Any = template.root_render_func(template.new_context(variables))
    try:
        for part in writing:
            parts.append(part)
            lines.append((size, writing.gi_frame.f_lineno))
            size += len(part)
            if size > MAX_OUTPUT and size > MAX_OUTPUT + room_for_the_chat():
                raise OverflowError(f"the output is over the limit of {MAX_OUTPUT:,} characters")
    except MemoryError:
        raise MemoryError(f"rendering takes over {MAX_MEMORY // 2**30} GiB") from None
    except (OverflowError, RecursionError):
        raise
    except Exception as raised:
        error, frames = f"{type(raised).__name__}: {raised}", traceback.walk_tb(raised.__traceback__)
        lines += [(size, line) for frame, line in frames if frame.f_code.co_filename == template.filename]
    if size > _MOST_OWN_TEXT and size > _MOST_OWN_TEXT + room_for_the_chat():
        raise OverflowError(f"it writes {size:,} characters, and may add {_MOST_OWN_TEXT:,} of its own to a chat")
    in_source = {line: template.get_corresponding_lineno(line) for line in {line for _, line in lines}}
    text = "".join(parts).encode("utf-8", "replace").decode()
    return {"text": text, "error": error, "lines": [(start, in_source[line]) for start, line in lines], "mask": []}
