"""The mistakes for which Go's text/template refuses one of Ollama's templates, found without Go."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_STRING = r'"(?:[^"\\\n]|\\.)*+"|`[^`]*+`' + r"|'(?:[^'\\\n]|\\.)++'"
_TOKEN = re.compile(
    rf"(?P<end>(?:\s+-)?\}}\}})|\s+|(?P<word>{_STRING}|:=|[=|(),]|[-+]?\.?[0-9][\w.+-]*|[$.]?\w+|[$.])|(?P<other>.)",
    re.DOTALL,
)
_OPENING = re.compile(r"\{\{(?:-\s)?")
_COMMENT = re.compile(r"/\*.*?\*/(?:\s-)?\}\}", re.DOTALL)
_BLOCKS = ("if", "range", "with", "define", "block")
_KEYWORDS = (*_BLOCKS, "else", "end", "template", "break", "continue")
_FUNCTIONS = (
    "and", "call", "eq", "ge", "gt", "html", "index", "js", "le", "len", "lt", "ne", "not", "or", "print", "printf",
    "println", "slice", "urlquery", "true", "false", "nil",
    "currentDate", "json", "toTypeScriptType", "yesterdayDate",  # Ollama's own, in template/template.go
)  # fmt: skip


class GoSyntaxError(Exception):
    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset, self.problem = offset, problem


@dataclass
class _Block:
    keyword: str
    offset: int
    variables: set[str] = field(default_factory=set)
    has_else: bool = False


def syntax_error(source: str) -> GoSyntaxError | None:
    blocks = [_Block("", 0, {"$"})]
    try:
        for offset, words in _actions(source):
            _follow_blocks(blocks, offset, words)
            _check_names(blocks, offset, words)
    except GoSyntaxError as error:
        return error
    return GoSyntaxError(blocks[-1].offset, f"this {blocks[-1].keyword} has no {{{{ end }}}}") if blocks[1:] else None


def _actions(source: str) -> Iterator[tuple[int, list[str]]]:
    """Where each action starts, and its words."""
    at = 0
    while opening := _OPENING.search(source, at):
        if comment := _COMMENT.match(source, opening.end()):
            at = comment.end()
            continue
        words = []
        for token in _TOKEN.finditer(source, opening.end()):
            if token["other"]:
                raise GoSyntaxError(opening.start(), f"this action is not closed, or has a stray {token['other']}")
            if token["end"]:
                at = token.end()
                break
            words += [token["word"]] if token["word"] else []
        else:
            raise GoSyntaxError(opening.start(), "this action is not closed")
        yield opening.start(), words


def _follow_blocks(blocks: list[_Block], offset: int, words: list[str]) -> None:
    keyword = words[0] if words else ""
    if not words or words[-1] in (*_BLOCKS, "template", ":=", "="):
        raise GoSyntaxError(offset, "this action lacks a value")
    assigned = (words[at - 1] for at, word in enumerate(words) if word in (":=", "="))
    if not all(word.startswith("$") for word in assigned):
        raise GoSyntaxError(offset, "only a variable can be set, and values are compared with eq")
    if words.count("(") != words.count(")"):
        raise GoSyntaxError(offset, "the parentheses of this action do not pair up")
    if keyword in ("else", "end") and (not blocks[1:] or (keyword == "else" and blocks[-1].has_else)):
        raise GoSyntaxError(offset, f"this {keyword} has no if, range or with of its own")
    if keyword in ("break", "continue") and all(block.keyword != "range" for block in blocks):
        raise GoSyntaxError(offset, f"this {keyword} is in no range")
    if keyword == "end" and words[1:]:
        raise GoSyntaxError(offset, "end takes nothing after it")
    if keyword in _BLOCKS:
        blocks.append(_Block(keyword, offset))
    elif keyword == "else":
        blocks[-1].has_else = not words[1:]
    elif keyword == "end":
        blocks.pop()


def _check_names(blocks: list[_Block], offset: int, words: list[str]) -> None:
    if assignments := [at for at, word in enumerate(words) if word in (":=", "=")]:
        blocks[-1].variables.update(word for word in words[: assignments[-1]] if word.startswith("$"))
    for word in words:
        if word.startswith("$") and not any(word in block.variables for block in blocks):
            raise GoSyntaxError(offset, f"the variable {word} is not defined")
        if word.isidentifier() and word not in (*_KEYWORDS, *_FUNCTIONS):
            raise GoSyntaxError(offset, f"there is no function {word}")
