"""The README's commands, as a newcomer runs them: the wheel with no extras, in an environment of its own."""

import os
import re
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from public_models import SMOLLM2, SMOLLM3, named
from running import ROOT
from tokparity.fetching.hub import download
from tokparity.release.hf.folder import FILE_PATTERNS

pytestmark = pytest.mark.slow

README = (ROOT / "README.md").read_text()


def blocks(language):
    return "".join(re.findall(f"```{language}\n(.*?)```", README, re.DOTALL)).splitlines()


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


def test_the_commands_of_the_readme(tmp_path):
    install, *commands = (line.replace(SMOLLM3["hf"], " ".join(named(SMOLLM3))) for line in blocks("sh"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", tmp_path / "env/bin/python"]
    subprocess.run([*pip, *install.split()[1:], "--no-deps"], cwd=ROOT, check=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    link_requirements(*metadata.distributions(path=[str(site)]), site, set())
    assert not (site / "torch").exists()
    environment = os.environ | {"PATH": f"{tmp_path / 'env/bin'}:{os.defpath}", "PYTHONPATH": ""}
    model = shutil.copytree(
        download(SMOLLM2["hf"], SMOLLM2.get("revision"), FILE_PATTERNS, offline=False).path, tmp_path / "model"
    )
    first, *later = (
        subprocess.run(line, shell=True, cwd=model, env=environment, capture_output=True, text=True)
        for line in (*commands, *blocks("console")[:2])
    )
    assert [done.returncode for done in (first, *later)] == [1, 0, 1, 0, 0, 1, 0, 0, 0, 0], [first, *later]
    assert later[-1].stdout.endswith("the gate passes\n")
    shown = re.search("```text\n(.*?)```", README, re.DOTALL)[1].splitlines()
    assert [line for line in shown if line not in first.stdout.splitlines()] == []
    assert all(f"[{extra}] extra" in first.stdout for extra in ("torch", "llama-cpp", "exllamav2"))
    assert "byte-tokens-missing" in (tmp_path / "model/site/index.html").read_text()


def test_the_make_targets_of_the_readme_exist():
    targets = " ".join(re.findall(r"`make ([\w ]+)`", README)).split()
    assert targets
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)
