"""Reading one of Ollama's Go templates without Go: the text that it can write, and the mistakes that Go refuses."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_STRING = r'"(?:[^"\\\n]|\\.)*+"|`[^`]*+`'
_CHARACTER = r"'(?:[^'\\\n]|\\.)++'"
_ACTION = re.compile(rf"\{{\{{-?\s*+(/\*.*?\*/|(?:{_STRING}|[^\"`{{])*?)\s*-?\}}\}}", re.DOTALL)
_OPENING = re.compile(r"\{\{(?:-\s)?")
_COMMENT = re.compile(r"/\*.*?\*/(?:\s-)?\}\}", re.DOTALL)
_WORD = rf"{_STRING}|{_CHARACTER}|:=|[=|(),]|[-+]?\.?[0-9][\w.+-]*|[$.]?\w+|[$.]"
_TOKEN = re.compile(rf"(?P<end>(?:\s+-)?\}}\}})|\s+|(?P<word>{_WORD})|(?P<other>.)", re.DOTALL)

_BLOCK_KEYWORDS = ("if", "range", "with", "define", "block")
_KEYWORDS = (*_BLOCK_KEYWORDS, "else", "end", "template", "break", "continue")
_ASSIGNMENTS = (":=", "=")
_FUNCTIONS = (
    "and", "call", "eq", "ge", "gt", "html", "index", "js", "le", "len", "lt", "ne", "not", "or", "print", "printf",
    "println", "slice", "urlquery", "true", "false", "nil",
    "currentDate", "json", "toTypeScriptType", "yesterdayDate",  # Ollama's own, in template/template.go
)  # fmt: skip
_SPECIAL_USE = re.compile("tool|suffix|think|image", re.IGNORECASE)
_ROLES = ("user", "assistant", "system")
_ESCAPES = {"n": "\n", "t": "\t"}


@dataclass(frozen=True)
class TextPiece:
    """A run of text that the template can write."""

    text: str
    offset: int  # in the source
    is_plain: bool  # if not, it is written only for tools, infill, reasoning or pictures


def pieces(source: str) -> Iterator[TextPiece]:
    """Yield the text between the actions, and the string literals in them.

    An action that prints a message's role does not end a piece. Such a piece is yielded once for each role.
    """
    conditions: list[str] = []  # of the blocks that are open
    parts = [""]  # of the piece so far, with a role between each two
    start = 0
    end = 0
    for action in _ACTION.finditer(source):
        parts[-1] += source[end : action.start()]
        end = action.end()
        code = action[1]
        if re.fullmatch(r"[$\w]*\.Role", code):
            parts.append("")
            continue
        yield from _with_each_role(parts, start, conditions)
        parts = [""]
        start = end
        keyword = code.partition(" ")[0].strip()
        if keyword in _BLOCK_KEYWORDS:
            conditions.append(code)
        elif keyword == "else":
            conditions = [*conditions[:-1], code]
        elif keyword == "end":
            conditions = conditions[:-1]
        elif not keyword.startswith("/*"):
            texts = [_unquoted(literal) for literal in re.findall(_STRING, code)]
            if ".Role" in code:
                texts += _ROLES
            for text in texts:
                yield from _with_each_role(text.split("%s"), action.start(), conditions)  # printf may insert a role
    parts[-1] += source[end:]
    yield from _with_each_role(parts, start, conditions)


def fields(source: str) -> set[str]:
    """Return the names of the fields that the template reads, such as Prompt and Messages."""
    codes = (action[1] for action in _ACTION.finditer(source) if not action[1].startswith("/*"))
    return {name for code in codes for name in re.findall(r"\.([A-Z]\w*)", code)}


def has_if_on(source: str, name: str) -> bool:
    """Tell whether an `if` tests this field of the current value. That of a variable does not count."""
    condition = re.compile(rf"(?:else\s+)?if\b(?:.*\s)?(?:\.\w+)*\.{name}\b", re.DOTALL)
    return any(condition.match(action[1]) for action in _ACTION.finditer(source))


def _with_each_role(parts: list[str], offset: int, conditions: list[str]) -> list[TextPiece]:
    is_plain = not any(map(_SPECIAL_USE.search, conditions))
    texts = dict.fromkeys(role.join(parts) for role in _ROLES)
    return [TextPiece(text, offset, is_plain) for text in texts]


def _unquoted(literal: str) -> str:
    text = literal[1:-1]
    if literal.startswith("`"):
        return text
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), text)


class GoSyntaxError(Exception):
    """A mistake in the action that starts at `offset`."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset
        self.problem = problem


@dataclass
class _OpenBlock:
    """An if, range or the like whose end has not come yet."""

    keyword: str
    offset: int
    variables: set[str] = field(default_factory=set)
    has_else: bool = False


def syntax_error(source: str) -> GoSyntaxError | None:
    """Return the first mistake for which Go's text/template would refuse this template."""
    blocks = [_OpenBlock("", 0, {"$"})]  # the first stands for the whole template
    try:
        for offset, words in _actions(source):
            _check_action(offset, words)
            _follow_blocks(blocks, offset, words)
            _check_names(blocks, offset, words)
    except GoSyntaxError as error:
        return error
    if len(blocks) > 1:
        return GoSyntaxError(blocks[-1].offset, f"this {blocks[-1].keyword} has no {{{{ end }}}}")
    return None


def _actions(source: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the offset and the words of each action that is not a comment."""
    position = 0
    while opening := _OPENING.search(source, position):
        if comment := _COMMENT.match(source, opening.end()):
            position = comment.end()
            continue
        words = []
        for token in _TOKEN.finditer(source, opening.end()):
            if token["other"]:
                raise GoSyntaxError(opening.start(), f"this action is not closed, or has a stray {token['other']}")
            if token["end"]:
                position = token.end()
                break
            if token["word"]:
                words.append(token["word"])
        else:
            raise GoSyntaxError(opening.start(), "this action is not closed")
        yield opening.start(), words


def _check_action(offset: int, words: list[str]) -> None:
    if not words or words[-1] in (*_BLOCK_KEYWORDS, "template", *_ASSIGNMENTS):
        raise GoSyntaxError(offset, "this action lacks a value")
    targets = [words[index - 1] for index, word in enumerate(words) if word in _ASSIGNMENTS]
    if not all(target.startswith("$") for target in targets):
        raise GoSyntaxError(offset, "only a variable can be set, and values are compared with eq")
    if words.count("(") != words.count(")"):
        raise GoSyntaxError(offset, "the parentheses of this action do not pair up")


def _follow_blocks(blocks: list[_OpenBlock], offset: int, words: list[str]) -> None:
    """Open or close a block if this action does so, and check that it may."""
    keyword, *arguments = words
    if keyword in _BLOCK_KEYWORDS:
        blocks.append(_OpenBlock(keyword, offset))
    elif keyword == "else":
        if len(blocks) == 1 or blocks[-1].has_else:
            raise GoSyntaxError(offset, "this else has no if, range or with of its own")
        blocks[-1].has_else = not arguments  # after an `else if`, another else may follow
    elif keyword == "end":
        if len(blocks) == 1:
            raise GoSyntaxError(offset, "this end has no if, range or with of its own")
        if arguments:
            raise GoSyntaxError(offset, "end takes nothing after it")
        blocks.pop()
    elif keyword in ("break", "continue") and all(block.keyword != "range" for block in blocks):
        raise GoSyntaxError(offset, f"this {keyword} is in no range")


def _check_names(blocks: list[_OpenBlock], offset: int, words: list[str]) -> None:
    """Note the variables that this action sets, and check that each variable and function in it is known."""
    assignments = [index for index, word in enumerate(words) if word in _ASSIGNMENTS]
    if assignments:
        blocks[-1].variables.update(word for word in words[: assignments[-1]] if word.startswith("$"))
    for word in words:
        if word.startswith("$") and not any(word in block.variables for block in blocks):
            raise GoSyntaxError(offset, f"the variable {word} is not defined")
        if word.isidentifier() and word not in (*_KEYWORDS, *_FUNCTIONS):
            raise GoSyntaxError(offset, f"there is no function {word}")
