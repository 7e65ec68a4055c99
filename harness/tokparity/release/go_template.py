"""The text that one of Ollama's Go templates can write, found without running it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_STRING = r'"(?:[^"\\\n]|\\.)*+"|`[^`]*+`'
_ACTION = re.compile(rf"\{{\{{-?\s*+(/\*.*?\*/|(?:{_STRING}|[^\"`{{])*?)\s*-?\}}\}}", re.DOTALL)
_SPECIAL_USE = re.compile("tool|suffix|think|image", re.IGNORECASE)
_OPENING = ("if", "range", "with", "define", "block")
_ROLES = ("user", "assistant", "system")
_ESCAPES = {"n": "\n", "t": "\t"}


@dataclass(frozen=True)
class Piece:
    text: str
    offset: int  # in the source
    is_plain: bool  # else it is written only for tools, infill, thoughts or pictures


def pieces(source: str) -> Iterator[Piece]:
    """An action that prints a message's role is part of its piece, which comes once for each role."""
    conditions: list[str] = []
    parts, start, end = [""], 0, 0

    def piece(text: str, offset: int) -> Piece:
        return Piece(text, offset, not any(map(_SPECIAL_USE.search, conditions)))

    for action in _ACTION.finditer(source):
        parts[-1] += source[end : action.start()]
        end, code = action.end(), action[1]
        word = code.partition(" ")[0].strip()
        if re.fullmatch(r"[$\w]*\.Role", code):
            parts.append("")
            continue
        yield from (piece(text, start) for text in dict.fromkeys(role.join(parts) for role in _ROLES))
        parts, start = [""], end
        if word in _OPENING:
            conditions.append(code)
        elif word in ("else", "end"):
            conditions[-1:] = [code] if word == "else" else []
        elif not word.startswith("/*"):
            texts = [*map(_unquoted, re.findall(_STRING, code)), *(_ROLES if ".Role" in code else ())]
            yield from (piece(text, action.start()) for text in _filled(texts))
    parts[-1] += source[end:]
    yield from (piece(text, start) for text in dict.fromkeys(role.join(parts) for role in _ROLES))


def fields(source: str) -> set[str]:
    """Such as Prompt and Messages."""
    actions = (action[1] for action in _ACTION.finditer(source) if not action[1].startswith("/*"))
    return {name for code in actions for name in re.findall(r"\.([A-Z]\w*)", code)}


def _filled(texts: list[str]) -> Iterator[str]:
    """printf may put a role in a marker."""
    return (filled for text in texts for filled in dict.fromkeys(text.replace("%s", role) for role in _ROLES))


def _unquoted(literal: str) -> str:
    text = literal[1:-1]
    return text if literal[0] == "`" else re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), text)
