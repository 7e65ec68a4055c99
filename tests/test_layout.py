"""The source has the shape that docs/architecture.md gives."""

import ast
import re

from running import ROOT
from tokparity.backends.registry import kinds
from tokparity.core.storage import PACKAGE, SUITES
from tokparity.release.formats import READABLE

ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()
SOURCE = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}


def test_no_import_runs_upward():
    table = re.findall(r"^\| (`.*?) \|", ARCHITECTURE, re.MULTILINE)
    levels = {part: level for level, row in enumerate(table) for part in re.findall("`(.*?)`", row)}
    upward = [
        (str(path), imported)
        for path, part in SOURCE.items()
        if not part.startswith("__")
        for imported in re.findall(r"from tokparity(?:\.| import )([a-z]\w+)", path.read_text())
        if levels[imported] < levels[part]
    ]
    assert upward == []


def test_no_check_depends_on_which_engine_or_format_it_is():
    """The consumers are left out: each is the config of one program, and says what that program loads."""
    rules = [path for path, part in SOURCE.items() if part in ("checks", "facts", "search")]
    private = re.compile(r"tokparity\.(backends\.kinds|release\.(gguf|hf|rebuild|formats\.(?!base)))")
    found = []
    for path in (*(path for path in rules if path.parent.name not in ("consumers", "files")), *SUITES.glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            by_import = isinstance(node, ast.ImportFrom) and private.match(node.module)
            by_name = isinstance(node, ast.Constant) and node.value in (*kinds(), *READABLE)
            by_field = isinstance(node, ast.Attribute) and (
                node.attr in ("reads", "header", "exl2") or re.search(r"release\.(gguf|folder)$", ast.unparse(node))
            )
            found += [f"{path.name}:{node.lineno}"] if by_import or by_name or by_field else []
    assert found == []


def test_the_files_that_the_architecture_names_exist():
    names = re.findall(r"`([\w/]+\.(?:py|toml))`", ARCHITECTURE)
    assert len(names) > 15
    assert [name for name in names if not (PACKAGE / name).exists() and not (ROOT / name).exists()] == []
