"""tokenizers 1.0, as a column beside the installed 0.2x, and as the installed one."""

import json
import subprocess

import pytest
from tokenizers import Tokenizer

from releases import SPARE, byte_level, sentence_piece, with_a_character_map, word_piece
from running import check, python_without, tokparity, write_models

pytestmark = pytest.mark.slow

SOME = ("--profile", "quick", "-k", "loading. or parity.text or parity.decode or roundtrip.text")
HEALTHY = {base.__name__: base for base in (byte_level, sentence_piece, with_a_character_map, word_piece)}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return python_without(tmp_path_factory.mktemp("env"), "tokenizers", "torch", adding=["tokenizers==1.0.1"])


@pytest.fixture(scope="module")
def beside(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("beside")
    releases = {name: base() for name, base in HEALTHY.items()} | {"training": byte_level(), "saved": byte_level()}
    training = releases["training"].tokenizer
    training["model"]["dropout"] = 0.5
    training["truncation"] = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    entries = [release.write(folder / name) | {"backends": ["tokenizers", "new"]} for name, release in releases.items()]
    save = "import sys, tokenizers; tokenizers.Tokenizer.from_file(sys.argv[1]).save(sys.argv[1])"
    subprocess.run([python, "-c", save, folder / "saved/tokenizer.json"], check=True)
    write_models(folder, entries, backends={"new": {"kind": "tokenizers", "python": str(python)}})
    return check(folder, *SOME)


@pytest.mark.parametrize("model", [*HEALTHY, "training"])
def test_as_a_column_it_agrees(beside, model):
    assert beside.report["backends"]["new"]["version"] == "1.0.1"
    assert [cell["status"] for cell in beside.cells(model, "new")] == ["pass"] * 4


def test_a_file_that_it_saved_is_named_as_that(beside):
    (finding,) = beside.findings("saved", "tokenizers")
    assert (finding["status"], "format 2.0" in finding["cause"]) == ("fail", True)


@pytest.fixture(scope="module")
def installed(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    releases = {name: byte_level() for name in ("healthy", "unsplit", "lowering", "guarded")}
    releases["unsplit"].gguf["tokenizer.ggml.pre"] = "gpt-2"
    releases["lowering"].tokenizer["normalizer"], releases["lowering"].gguf = {"type": "Lowercase"}, None
    releases["guarded"].rename(SPARE, "<\\u00e9>")
    backends = {"backends": ["tokenizers", "hf", "gguf-native"]}
    write_models(folder, [release.write(folder / name) | backends for name, release in releases.items()])
    return check(folder, *SOME, python=python)


def test_as_the_reference_it_finds_faults_and_excuses_a_normalizer(installed):
    assert installed.alarms("healthy") == installed.alarms("lowering") == {}
    assert installed.cell("lowering", "tokenizers", "roundtrip.text")["status"] == "pass"
    assert installed.cell("healthy", "gguf-native", "parity.text")["status"] == "pass"
    assert installed.alarms("unsplit", "gguf-native") == {"gguf-pre-wrong": "fail"}


def test_what_cannot_run_on_it_is_skipped(installed):
    assert {cell["status"] for cell in installed.cells("healthy", "hf")} == {"skipped"}
    assert {cell["status"] for cell in installed.cells("guarded", "gguf-native")} == {"skipped"}


def test_its_export_is_in_the_format_that_others_read(python, tmp_path):
    release = byte_level()
    release.write(tmp_path / "m")
    assert tokparity("export-tokenizer", "m/model.gguf", "--out", "out", cwd=tmp_path, python=python).code == 0
    exported, source = Tokenizer.from_file(str(tmp_path / "out/tokenizer.json")), json.dumps(release.tokenizer)
    assert exported.encode("the river, 12 km").ids == Tokenizer.from_str(source).encode("the river, 12 km").ids
