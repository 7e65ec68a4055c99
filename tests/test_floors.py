"""What `tox -e floors` installs, and a run through every library of the base install."""

import configparser
import tomllib

import pytest
from packaging.requirements import Requirement

from releases import EOS, byte_level, sentence_piece, word_piece
from running import ROOT, check, tokparity, write_models

pytestmark = pytest.mark.slow

HEALTHY = {base.__name__: base for base in (byte_level, sentence_piece, word_piece)}
BACKENDS = ["tokenizers", "hf", "sentencepiece", "gguf-native"]


def test_the_pins_are_the_floors():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (tox := configparser.ConfigParser(interpolation=None)).read(ROOT / "tox.ini")
    floors = {
        f"{needed.name}=={next(bound.version for bound in needed.specifier if bound.operator == '>=')}"
        for needed in map(Requirement, declared)
    }
    assert {line for line in tox["testenv:floors"]["deps"].split() if "==" in line} == floors


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("floors")


@pytest.fixture(scope="module")
def run(folder):
    releases = {name: base() for name, base in HEALTHY.items()} | {"endless": byte_level(), "bare": sentence_piece()}
    releases["endless"].generation_config["eos_token_id"] = releases["endless"].id(EOS)
    releases["bare"].files, releases["bare"].gguf = {"tokenizer.model": sentence_piece().files["tokenizer.model"]}, None
    write_models(folder, [release.write(folder / name) | {"backends": BACKENDS} for name, release in releases.items()])
    return check(folder, "--profile", "quick", "-k", "not eos.generation and not eos.streaming")


@pytest.mark.parametrize("model", [*HEALTHY, "bare"])
def test_a_healthy_release_is_quiet(run, model):
    assert run.alarms(model) == {}
    # The oldest versions are installed without torch, which the toy model needs.
    cells = [cell for cell in run.cells(model) if "building the model needs torch" not in (cell.get("reason") or "")]
    assert {cell["status"] for cell in cells} == {"pass", "inapplicable"}


def test_a_fault_is_found_and_published(run, folder):
    assert (run.code, run.cell("endless", "hf", "eos.declared")["status"]) == (1, "fail")
    assert tokparity("publish", "reports", "--site", "site", cwd=folder).code == 0
    assert next(iter(run.alarms("endless", "hf"))) in (folder / "site/index.html").read_text()
