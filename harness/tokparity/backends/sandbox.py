"""Jinja's sandbox, set up as chat templates expect it."""

from __future__ import annotations

import contextlib
import functools
import json
import resource
from typing import Any, NoReturn

import jinja2
from jinja2 import ext, nodes, sandbox
from jinja2.parser import Parser

from tokparity.backends.protocol import CLOCK

MAX_OUTPUT = 1_000_000  # characters
MAX_MEMORY = 2 * 2**30

with contextlib.suppress(ValueError, OSError):  # macOS does not allow this limit
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))


class _GenerationBlock(ext.Extension):
    """`{% generation %}` marks the text that is trained on, and changes nothing in it."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class RefusedError(Exception):
    """The template called raise_exception."""


def _refuse(message: str) -> NoReturn:
    raise RefusedError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@functools.lru_cache(maxsize=16)
def _compile(source: str) -> jinja2.Template:
    extensions = [_GenerationBlock, ext.loopcontrols]
    environment = sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=CLOCK.strftime)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise SyntaxError(f"line {error.lineno}: {error.message}") from None


class Sandbox:
    def __init__(self, source: str) -> None:
        self.source = source

    def render(self, variables: dict[str, Any]) -> tuple[str | None, str | None]:
        """The text, or else why the template refuses these variables."""
        template, parts, size = _compile(self.source), [], 0
        try:
            for part in template.generate(
                {"tools": None, "documents": None, "add_generation_prompt": False} | variables
            ):
                parts.append(part)
                if (size := size + len(part)) > MAX_OUTPUT:
                    raise OverflowError(f"the output is over the limit of {MAX_OUTPUT:,} characters")
        except MemoryError:
            raise MemoryError(f"rendering takes over {MAX_MEMORY // 2**30} GiB") from None
        except (OverflowError, RecursionError):
            raise
        except Exception as error:
            return None, f"{type(error).__name__}: {error}"
        return "".join(parts).encode("utf-8", "replace").decode(), None

    def close(self) -> None:
        pass
