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


def require_size(path: Path, limit: int) -> None:
    """Refuse a file that is too large to be held in memory."""
    with naming(path):
        if path.stat().st_size > limit:
            raise TokparityError(f"{path}: the file is over the limit of {limit // 2**20:,} MiB. Is it the right one?")


def read_text(path: Path, *, limit: int = MAX_BYTES) -> str:
    """Read a text file in any Unicode encoding. Raise an error that names the file if that is not possible."""
    require_size(path, limit)
    with naming(path):
        data = path.read_bytes()
    try:
        # The JSON module's sniffer knows UTF-8, -16 and -32, with and without a byte-order mark.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise TokparityError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from error


@dataclass
class Document:
    """A parsed YAML or JSON file, with the line of each key.

    YAML scalars stay as they were typed, so a token such as 007 or `no` is not reinterpreted.
    """

    path: Path
    data: Any = None
    lines: dict[Key, int] = field(default_factory=dict)
    quoted: set[Key] = field(default_factory=set)  # the scalars that were typed in quotes, or as a block
    anchored: set[Key] = field(default_factory=set)  # the values that have a YAML anchor

    def place(self, key: Key) -> str:
        return f"{self.path}:{self.line(key)}"

    def line(self, key: Key) -> int:
        """Return the line of this key. If the file lacks the key, return that of its nearest parent."""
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
        hint = f" The line is {quote(typed)}."  # quoting makes invisible characters show
        if re.match(r" *(- *)?\t", typed):
            hint += " Indent with spaces, not tabs."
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
    """Parse a JSON file, and find the lines of the keys in its first two levels."""
    text = read_text(path)
    try:
        document = Document(path, json.loads(text))
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        problem = getattr(error, "msg", "too deep")
        raise TokparityError(f"{path}:{line}: not valid JSON: {problem}") from error
    if not isinstance(document.data, dict) or len(document.data) >= 1000:
        return document
    keys: list[Key] = []
    for name, value in document.data.items():
        keys.append((name,))
        if isinstance(value, dict):
            keys += [(name, inner_name) for inner_name in value]
    position = 0
    for key in keys:
        if match := re.compile(re.escape(json.dumps(key[-1])) + r"\s*:").search(text, position):
            position = match.end()
            document.lines[key] = text.count("\n", 0, position) + 1
    return document


def _scan(text: str, path: Path) -> set[int]:
    """Return the offset of each anchor, and refuse nesting that would overflow the stack of libyaml's composer."""
    anchors = set()
    depth = 0
    for event in yaml.parse(text, Loader=_LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        start: Any = event.start_mark
        if depth > MAX_DEPTH:
            raise TokparityError(f"{path}:{start.line + 1}: nested more than {MAX_DEPTH} levels deep")
        if getattr(event, "anchor", None) and not isinstance(event, yaml.AliasEvent):
            anchors.add(start.index)
    return anchors


def _convert(node: yaml.Node, key: Key, document: Document, anchors: set[int]) -> Any:
    """Turn a YAML node into lists, dicts and strings, and record in `document` where each value stands."""
    if node.start_mark.index in anchors:
        document.anchored.add(key)
    document.lines.setdefault(key, node.start_mark.line + 1)
    if len(document.lines) > MAX_VALUES or len(key) > MAX_DEPTH:
        raise TokparityError(
            f"{document.place(key)}: more than {MAX_VALUES:,} values or {MAX_DEPTH} levels. "
            "Look for an alias that repeats or contains itself."
        )
    if isinstance(node, yaml.SequenceNode):
        return [_convert(child, (*key, index), document, anchors) for index, child in enumerate(node.value)]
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
    """Return the key node and value node of each member of a mapping, including those that `<<` merges in."""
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
