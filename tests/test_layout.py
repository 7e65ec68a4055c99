"""The source has the shape that docs/architecture.md gives."""

import ast
import graphlib
import inspect
import re
from collections import Counter
from functools import cached_property

import pytest

from running import ROOT
from tokparity.backends.registry import kinds
from tokparity.backends.staging import READABLE, Staging
from tokparity.core.storage import PACKAGE, SUITES
from tokparity.release.formats import Format
from tokparity.release.settings import Settings
from tokparity.reporting.catalogue import catalogue

ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()
SOURCE = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}


def imported_names(node):
    """Return the dotted name of each thing that an import statement takes. Any other node takes nothing."""
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def with_subclasses(cls):
    return [cls, *(descendant for subclass in cls.__subclasses__() for descendant in with_subclasses(subclass))]


def test_modules_import_each_other_in_no_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in SOURCE
    }
    imports = {}
    for module, path in paths.items():
        names = [name for node in ast.walk(ast.parse(path.read_text())) for name in imported_names(node)]
        # A name is either a module, or something that is taken from one.
        imports[module] = {name if name in paths else name.rpartition(".")[0] for name in names} & paths.keys()
    assert "tokparity.release.formats" in imports["tokparity.release.release"]
    graphlib.TopologicalSorter(imports).prepare()  # its error lists the modules of a circle


@pytest.mark.parametrize("interface", [Format, Settings, Staging])
def test_no_interface_for_a_format_has_over_15_methods(interface):
    """Properties and inherited methods count too."""

    def is_method(member):
        return inspect.isroutine(member) or isinstance(member, property | cached_property)

    assert interface.__subclasses__()
    for cls in with_subclasses(interface):
        methods = [name for name, _ in inspect.getmembers(cls, is_method) if not name.startswith("_")]
        assert len(methods) <= 15, (cls, methods)


def test_the_readers_declare_no_finding_code():
    assert [fault.code for fault in catalogue().values() if fault.__module__.startswith("tokparity.release.")] == []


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
    private = re.compile(
        r"tokparity\.(backends\.(kinds|staging)|release\.(gguf|hf|native_formats|settings|formats(?!\.Format$)))"
    )
    fields = (
        "reads",
        "header",
        "exl2",
        "require_folder",
        "require_gguf",
        "format_of",
        "whole_folder",
        "expected_metadata",
    )
    found = []
    for path in (*(path for path in rules if path.parent.name not in ("consumers", "files")), *SUITES.glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            by_import = any(map(private.match, imported_names(node)))
            by_name = isinstance(node, ast.Constant) and node.value in (*kinds(), *READABLE)
            by_field = isinstance(node, ast.Attribute) and (
                node.attr in fields or re.search(r"release\.(gguf|folder)$", ast.unparse(node))
            )
            found += [f"{path.name}:{node.lineno}"] if by_import or by_name or by_field else []
    assert found == []


def test_the_plugin_names_no_check():
    """A check declares whatever the plugin must know about it."""
    subjects = {
        subject for path in SUITES.glob("*.py") for subject in re.findall(r'check\(\s*"(\w+)\.', path.read_text())
    }
    named = re.compile(f'"({"|".join(subjects)})\\.')
    assert len(subjects) > 8
    assert [path.name for path, part in SOURCE.items() if part == "plugin" and named.search(path.read_text())] == []


def nodes_of_the_source():
    return [(path, node) for path in (*SOURCE, *SUITES.glob("*.py")) for node in ast.walk(ast.parse(path.read_text()))]


def test_no_two_unrelated_classes_share_a_name():
    """A class may have the name of the one that it extends."""
    names = Counter(
        node.name.lstrip("_")
        for _, node in nodes_of_the_source()
        if isinstance(node, ast.ClassDef)
        and not any(ast.unparse(base).endswith(f".{node.name}") for base in node.bases)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_nothing_is_multiplied_by_a_condition():
    def is_condition(node):
        is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        is_flag = re.match(r"bool\(|(\w+\.)*(is|has)_", ast.unparse(node))
        return isinstance(node, ast.Compare) or is_negation or is_flag

    products = [
        f"{path.name}:{node.lineno}"
        for path, node in nodes_of_the_source()
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and is_condition(node.right)
    ]
    assert products == []


def test_the_files_that_the_architecture_names_exist():
    names = re.findall(r"`([\w/]+\.(?:py|toml))`", ARCHITECTURE)
    assert len(names) > 15
    assert [name for name in names if not (PACKAGE / name).exists() and not (ROOT / name).exists()] == []
