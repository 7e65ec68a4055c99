"""The README and the guides that need no extras, run on the wheel in an environment of its own."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from guides import assert_shown, follow, run
from running import ROOT

pytestmark = pytest.mark.slow

README = (ROOT / "README.md").read_text()
MAKE_VENV, INSTALL, FIRST_CHECK = re.search("```sh\n(.*?)\n```", README)[1].split(" && ")


def link_requirements(distribution, site, seen, extra=""):
    """What pip would install beside it. Linked, since unpacking and compiling it all again takes half a minute."""
    for needed in map(Requirement, distribution.requires or ()):
        if (not needed.marker or needed.marker.evaluate({"extra": extra})) and needed not in seen:
            seen.add(needed)
            installed = metadata.distribution(needed.name)
            assert needed.specifier.contains(installed.version, prereleases=True), needed
            taken = {"..", "__pycache__", *(path.name for path in site.iterdir())}
            for top in {file.parts[0] for file in installed.files} - taken:
                (site / top).symlink_to(installed.locate_file(top))
            for its_extra in ("", *needed.extras):
                link_requirements(installed, site, seen, its_extra)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with the .venv that the README's first command makes."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([sys.executable, *MAKE_VENV.split()[1:], "--without-pip"], cwd=folder, check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", folder / ".venv/bin/python"]
    subprocess.run([*pip, *INSTALL.split()[1:], "--no-deps"], cwd=ROOT, check=True)
    (site,) = folder.glob(".venv/lib/*/site-packages")
    link_requirements(*metadata.distributions(path=[str(site)]), site, set())
    assert not (site / "torch").exists()
    (folder / ".venv/bin/hf").symlink_to(Path(sys.executable).with_name("hf"))
    return folder


@pytest.fixture
def environment(installed):
    return os.environ | {"PATH": f"{installed / '.venv/bin'}:{os.defpath}", "PYTHONPATH": ""}


def test_the_first_command_of_the_readme(installed, environment):
    step = run(FIRST_CHECK, installed, environment)
    assert_shown(re.search("```text\n(.*?)```", README, re.DOTALL)[1].splitlines(), step)
    assert step.code == 1
    assert all(f"[{extra}] extra" in step.printed for extra in ("torch", "llama-cpp", "exllamav2"))


def test_the_guide_to_gating(environment, tmp_path):
    steps = follow("gating.md", tmp_path, environment)
    assert [step.code for step in steps if step.command == "tokparity check --baseline baseline.json"] == [0, 1]
    assert steps[-1].code == 0


def test_the_guide_to_publishing(environment, tmp_path):
    follow("site.md", tmp_path, environment)
    assert "byte-tokens-missing" in (tmp_path / "site/models/smollm2.html").read_text()


def test_the_make_targets_of_the_manual_exist():
    text = README + (ROOT / "CONTRIBUTING.md").read_text()
    targets = " ".join(re.findall(r"(?:`|^)make ([\w ]+)(?:`|$)", text, re.MULTILINE)).split()
    assert {"test", "engines"} <= set(targets)
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)
