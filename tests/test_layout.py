"""Imports run down the table in docs/architecture.md."""

import re
from pathlib import Path

from tokparity.locations import PACKAGE


def test_no_import_runs_upward():
    table = re.findall(
        r"^\| (`.*?) \|", (Path(__file__).parent.parent / "docs/architecture.md").read_text(), re.MULTILINE
    )
    levels = {part: level for level, row in enumerate(table) for part in re.findall("`(.*?)`", row)}
    upward = [
        (str(path), imported)
        for path in PACKAGE.rglob("*.py")
        if not (part := path.relative_to(PACKAGE).parts[0].removesuffix(".py")).startswith("__")
        for imported in re.findall(r"from tokparity\.(\w+)", path.read_text())
        if levels[imported] < levels[part]
    ]
    assert upward == []
