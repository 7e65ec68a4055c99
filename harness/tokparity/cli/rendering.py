"""`tokparity render`: one conversation through every copy of the template and every engine."""

import difflib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.text import Text

from tokparity.backends.backend import Backend, Capability, EngineError
from tokparity.backends.protocol import Chat
from tokparity.cli.selection import backends_or_reasons, one_model
from tokparity.core.documents import read_text
from tokparity.core.errors import TokparityError
from tokparity.core.text import counted, quote, visible
from tokparity.facts.chat import BrokenTemplateError, rendering, template_for
from tokparity.facts.model import Model
from tokparity.facts.own_prompts import own_prompt, with_bos
from tokparity.inputs.user_files import as_chat
from tokparity.release.terms import Template
from tokparity.reporting.terminal import output_console, say

_CONTEXT = 4  # units shown on each side of a difference
_WORDS = re.compile(r"<[^<>\s]+>|\w+|.", re.DOTALL)


def run_render(*, chat: str, **which: Any) -> int:
    given = _read(chat)
    with one_model(**which) as model:
        if not model.release.template:
            raise TokparityError(f"{model.name} has no chat template")
        main = template_for(model, given)
        prompt, error = _prompt(model, main, given)
        say(str(main.place), "bold")
        for line in error.splitlines() or prompt.replace("\n", "↵\n").split("\n"):
            say(line)
        say("")
        alike = [
            _show(str(copy.place), _WORDS.findall(error or prompt), _WORDS.findall(max(_prompt(model, copy, given))))
            for copy in model.release.templates
            if copy.name == main.name and copy is not main
        ]
        alike += _engines(model, main, given)
    return int(bool(error) or not all(alike))


def _read(chat: str) -> Chat:
    is_inline = chat.lstrip().startswith(("{", "["))
    place = "CHAT" if is_inline else chat
    try:
        return as_chat(json.loads(chat if is_inline else read_text(Path(chat))), place)
    except (ValueError, RecursionError) as error:
        raise TokparityError(
            f"{place}:{getattr(error, 'lineno', 1)}: not valid JSON. Give one conversation."
        ) from error


def _prompt(model: Model, template: Template, chat: Chat) -> tuple[str, str]:
    """The prompt, or else why there is none."""
    try:
        result = rendering(model, template, chat)
    except BrokenTemplateError as error:
        return "", f"no prompt: {error.fault.cause()}"
    if not (problem := result["error"]):
        return result["text"], ""
    line = f", on line {result['lines'][-1][1]}" if result["lines"] else ""
    return "", f"no prompt: {problem.replace('RefusedError', 'the template refuses it')}{line}"


def _engines(model: Model, main: Template, chat: Chat) -> Iterator[bool]:
    """Each with its own copy of the template, against the reference's ids of the main copy's prompt."""
    prompt, error = _prompt(model, main, chat)
    wanted = _tokens(model, model.special_reference.encode([prompt])[0])
    for name, backend in () if error else backends_or_reasons(model):
        if isinstance(backend, str):
            say(f"{model.plan.title(name)}  {backend}", "dim")
        elif backend.can(Capability.RENDER) and not _has_the_same_prompt(model, backend, main, chat):
            yield False  # its ids would only say so again
        elif backend.can(Capability.CHAT):
            own = next((one for one in backend.templates if one.name == main.name), main)
            text, problem = _prompt(model, own, chat)
            try:
                got = [problem] if problem else _tokens(model, backend.encode_chat(chat, text))
            except EngineError as failure:
                got = [f"no prompt: {failure.detail}"]
            yield _show(model.plan.title(name), wanted, got, f"the same {counted(len(wanted), 'id')}")


def _has_the_same_prompt(model: Model, backend: Backend, main: Template, chat: Chat) -> bool:
    """Shows the whole of what its own template engine makes, where that differs."""
    prompt, own = _prompt(model, main, chat)[0], own_prompt(backend, chat)
    if own.error:
        say(f"{model.plan.title(backend.name)}  no prompt: {own.error}")
        return False
    text = with_bos(model, own, prompt).text if backend.can(Capability.CHAT) else own.text
    return _show(model.plan.title(backend.name), _WORDS.findall(prompt), _WORDS.findall(text), context=len(text))


def _tokens(model: Model, ids: tuple[int, ...]) -> list[str]:
    pieces = model.special_reference.readable_pieces(ids)
    return [f" {token_id} {quote(piece)} " for token_id, piece in zip(ids, pieces, strict=True)]


def _show(name: str, wanted: list[str], got: list[str], same: str = "the same prompt", context: int = _CONTEXT) -> bool:
    """Differences are marked as git marks words: [-what is lacking-] and {+what is there instead+}."""
    line = Text.assemble((visible(name), "bold"), "  ", same if wanted == got else "differs")
    for group in difflib.SequenceMatcher(None, wanted, got, autojunk=False).get_grouped_opcodes(context):
        line.append("\n    ")
        for tag, start, end, own_start, own_end in group:
            lacking, there = visible("".join(wanted[start:end])), visible("".join(got[own_start:own_end]))
            if tag == "equal":
                line.append(there)
            else:
                line.append(lacking and f"[-{lacking}-]", "red").append(there and f"{{+{there}+}}", "green")
    output_console().print(line, soft_wrap=True)
    return wanted == got
