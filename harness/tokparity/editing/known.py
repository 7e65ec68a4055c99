"""Adding to `known:` in a models.yaml. Text is only inserted, so comments and layout stay as they were typed."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tokparity.config.manifest import Known
from tokparity.core.documents import parse_yaml, read_text
from tokparity.core.errors import TokparityError
from tokparity.core.storage import write_atomically


def as_yaml(known: Known) -> str:
    data = known.model_dump(mode="json", exclude_defaults=True)
    data["reason"] = data.pop("reason")  # last, as the longest
    return yaml.safe_dump(data, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf).strip()


def add_known(path: Path, by_model: Mapping[str, Sequence[Known]]) -> None:
    """The new text is read back, and written only if nothing else has changed its meaning."""
    text = read_text(path)
    wanted = parse_yaml(text, path).data
    for index, entry in enumerate(wanted["models"]):
        for item in map(as_yaml, by_model.get(entry["name"], ())):
            entry["known"] = [*(entry.get("known") or ()), parse_yaml(item, path).data]
            with suppress(TokparityError):
                if parse_yaml(changed := _inserted(text, index, item), path).data == wanted:
                    text = changed
                    continue
            problem = f'the `known:` of "{entry["name"]}" is shared through an anchor, or laid out in an unusual way'
            raise TokparityError(f"{path}: {problem}, so nothing was changed. Add this to it by hand: - {item}")
    write_atomically(path.resolve(), text.encode(json.detect_encoding(path.read_bytes())))


def _inserted(text: str, index: int, item: str) -> str:
    # Python's own loader counts characters as `text` does. It refuses a tab where libyaml takes one.
    root = yaml.compose(text.replace("\t", " "), Loader=yaml.SafeLoader)
    entry = _member(root, "models")[1].value[index]
    key, known = _member(entry, "known")
    newline = "\r\n" if "\r\n" in text else "\n"

    def at(position: int, new: str, until: int | None = None) -> str:
        return text[:position] + new + text[until or position :]

    def below(node: Any, column: int, *lines: str) -> str:
        end = len(text[: _end(node)].rstrip())
        return at(
            end + len((text[end:].splitlines() or [""])[0]), "".join(newline + " " * column + one for one in lines)
        )

    if isinstance(known, yaml.SequenceNode) and known.flow_style:
        return at(known.value[-1].end_mark.index, f", {item}") if known.value else at(known.end_mark.index - 1, item)
    if isinstance(known, yaml.SequenceNode):
        dash = text.rindex("-", 0, known.value[0].start_mark.index)
        return below(known, dash - text.rfind("\n", 0, dash) - 1, f"- {item}")
    if known and (known.value or entry.flow_style):  # null, spelled out
        return at(known.start_mark.index, f"[{item}]" if known.value else f" [{item}]", known.end_mark.index)
    if known:
        return below(key, key.start_mark.column, f"  - {item}")
    if entry.flow_style:
        return at(max(map(_end, entry.value[-1])), f", known: [{item}]")
    return below(entry, entry.value[0][0].start_mark.column, "known:", f"  - {item}")


def _member(mapping: Any, name: str) -> Any:
    return next(((key, value) for key, value in mapping.value if key.value == name), (None, None))


def _end(node: Any) -> int:
    """A block's own mark lies beyond the comments that follow it."""
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return int(node.end_mark.index)
    return max(_end(child) for member in node.value for child in (member if isinstance(member, tuple) else [member]))
