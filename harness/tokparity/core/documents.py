"""Reading the text and YAML files that people write by hand, keeping the line of every key."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tokparity.core.errors import TokparityError, naming
from tokparity.core.text import quote

Key = tuple[str | int, ...]

MAX_VALUES = 1_000_000  # after aliases are expanded
MAX_DEPTH = 50
MAX_BYTES = 2**30
MAX_YAML_BYTES = 16 * 2**20
# libyaml is faster, and takes a tab between a key and its value, as the standard does.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_text(path: Path, *, limit: int = MAX_BYTES) -> str:
    with naming(path):
        if path.stat().st_size > limit:
            raise TokparityError(f"{path}: the file is over the limit of {limit // 2**20:,} MiB. Is it the right one?")
        data = path.read_bytes()
    try:
        # The JSON module's sniffer knows UTF-8, -16 and -32, with and without a byte-order mark.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise TokparityError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from error


@dataclass
class Document:
    """Parsed YAML. Scalars stay as they were typed, so a token such as 007 or `no` is not reinterpreted."""

    path: Path
    data: Any = None
    lines: dict[Key, int] = field(default_factory=dict)

    quoted: set[Key] = field(default_factory=set)
    anchored: set[Key] = field(default_factory=set)

    def place(self, key: Key) -> str:
        return f"{self.path}:{self.line(key)}"

    def line(self, key: Key) -> int:
        """That of the key, or of its nearest parent that is written down."""
        while key and key not in self.lines:
            key = key[:-1]
        return self.lines.get(key, 1)


def read_yaml(path: Path) -> Document:
    return parse_yaml(read_text(path, limit=MAX_YAML_BYTES), path)


def parse_yaml(text: str, path: Path) -> Document:
    try:
        anchors = _scan(text, path)
        root = yaml.compose(text, Loader=_LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        typed = "".join(text.split("\n")[line - 1 : line]).rstrip("\r")
        hint = f" The line is {quote(typed)}."  # with whatever is invisible in it escaped
        hint += " Indent with spaces, not tabs." if re.match(r" *(- *)?\t", typed) else ""
        if "\xa0" in text:
            number = text.count("\n", 0, text.index("\xa0")) + 1
            hint += f" Line {number} has a no-break space, which YAML does not take for a space."
        raise TokparityError(f"{path}:{line}: not valid YAML: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise TokparityError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from error
    document = Document(path)
    document.data = None if root is None else _convert(root, (), document, anchors)
    return document


def read_json(path: Path) -> Document:
    """Lines are kept for the keys of the first two levels."""
    text = read_text(path)
    try:
        document = Document(path, json.loads(text))
    except (ValueError, RecursionError) as error:
        line, problem = getattr(error, "lineno", 1), getattr(error, "msg", "too deep")
        raise TokparityError(f"{path}:{line}: not valid JSON: {problem}") from error
    at = 0
    for name, value in document.data.items() if isinstance(document.data, dict) and len(document.data) < 1000 else ():
        for key in ((name,), *((name, inner) for inner in (value if isinstance(value, dict) else ()))):
            if match := re.compile(re.escape(json.dumps(key[-1])) + r"\s*:").search(text, at):
                at = match.end()
                document.lines[key] = text.count("\n", 0, at) + 1
    return document


def _scan(text: str, path: Path) -> set[int]:
    """Where the anchors are. Depth is checked first, since libyaml's composer would overflow the stack."""
    anchors, depth = set(), 0
    for event in yaml.parse(text, Loader=_LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        start: Any = event.start_mark
        if depth > MAX_DEPTH:
            raise TokparityError(f"{path}:{start.line + 1}: nested more than {MAX_DEPTH} levels deep")
        if getattr(event, "anchor", None) and not isinstance(event, yaml.AliasEvent):
            anchors.add(start.index)
    return anchors


def _convert(node: yaml.Node, key: Key, document: Document, anchors: set[int]) -> Any:
    if node.start_mark.index in anchors:
        document.anchored.add(key)
    document.lines.setdefault(key, node.start_mark.line + 1)
    if len(document.lines) > MAX_VALUES or len(key) > MAX_DEPTH:
        raise TokparityError(
            f"{document.place(key)}: more than {MAX_VALUES:,} values or {MAX_DEPTH} levels. "
            "Look for an alias that repeats or contains itself."
        )
    if isinstance(node, yaml.SequenceNode):
        return [_convert(item, (*key, index), document, anchors) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        mapping = {}
        for name, (name_node, value_node) in _members(node, document.path, set()).items():
            document.lines[(*key, name)] = name_node.start_mark.line + 1
            mapping[name] = _convert(value_node, (*key, name), document, anchors)
        return mapping
    if getattr(node, "style", None):
        document.quoted.add(key)
    return None if node.tag.endswith(":null") else node.value


def _members(node: yaml.MappingNode, path: Path, merged: set[int]) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """A mapping's own keys, then those that `<<` brings in."""
    merged.add(id(node))
    if len(merged) > MAX_DEPTH * 4:
        line = node.start_mark.line + 1
        raise TokparityError(f"{path}:{line}: more than {MAX_DEPTH * 4} mappings are merged into one")
    members: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    parents: list[yaml.Node] = []
    for name_node, value_node in node.value:
        place = f"{path}:{name_node.start_mark.line + 1}"
        if name_node.tag.endswith(":merge"):
            parents += value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]
        elif not isinstance(name_node, yaml.ScalarNode):
            raise TokparityError(f"{place}: a key must be text. Put quotes around a value that starts with {{ or [.")
        elif name_node.value in members:
            first = members[name_node.value][0].start_mark.line + 1
            raise TokparityError(f'{place}: "{name_node.value}" is already set on line {first}. Keep one of the two.')
        else:
            members[name_node.value] = (name_node, value_node)
    for parent in parents:
        if not isinstance(parent, yaml.MappingNode):
            raise TokparityError(f"{path}:{parent.start_mark.line + 1}: only a mapping can be merged with <<.")
        if id(parent) not in merged:
            members = _members(parent, path, merged) | members
    return members
