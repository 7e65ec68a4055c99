"""The manual against the code."""

import inspect
import re
import runpy
import subprocess
import sys

import pytest

from releases import byte_level
from running import ROOT, write_models
from tokparity import check
from tokparity.backends.registry import kinds
from tokparity.cli import commands
from tokparity.config.manifest import Entry, Known, load_manifest

pytestmark = pytest.mark.slow


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_the_generated_pages_are_up_to_date():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    assert [path.name for path, text in pages.items() if path.read_text() != text] == [], "run docs/generate.py"


def test_every_command_option_and_key_is_listed():
    for name, command in commands.commands.items():
        words = [
            f"tokparity {name}",
            *(option for parameter in command.params for option in parameter.opts if option[0] == "-"),
        ]
        assert [word for word in words if word not in page("commands.md")] == []
    assert [key for key in (*Entry.model_fields, *Known.model_fields) if f"`{key}`" not in page("models.md")] == []
    assert [key for key in list(inspect.signature(check).parameters)[1:] if f"`{key}`" not in page("python.md")] == []


def test_the_examples_of_models_yaml_load(tmp_path):
    (tmp_path / "models.yaml").write_text("".join(re.findall(r"```yaml\n(.*?)```", page("models.md"), re.DOTALL)))
    assert load_manifest(tmp_path / "models.yaml", kinds=kinds()).contents.models[0].name == "smollm2"


def test_the_example_check_runs(tmp_path):
    write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["tokparity.plugin"]')
    (tmp_path / "test_house.py").write_text(
        re.search(r"```python\n(from tokparity.plugin.*?)```", page("extending.md"), re.DOTALL)[1]
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--backend", "gguf"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "WARN  gguf needs more than two tokens for the name  [brand-split]" in done.stdout


def test_every_link_leads_somewhere():
    for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
            target = path.parent / file if file else path
            assert target.exists(), (path.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
