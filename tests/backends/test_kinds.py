"""Backends that run only when named, in another interpreter, or from another package."""

import re
import subprocess
import sys

import pytest
import tokenizers

from planting import Cases
from releases import EOS, byte_level, sentence_piece, with_a_character_map
from running import ROOT, check, write_models

cases = Cases("--profile", "quick", "-k", "parity.text")


@cases.fault({"gguf-loader-differs": "fail"}, "hf-gguf parity.text", '"t5"', base=with_a_character_map)
def loader_skips_the_character_map(r):
    r.entry["backends"] = ["hf-gguf"]


@cases.fault({"gguf-loader-differs": "fail"}, "hf-gguf parity.text", "ggml.pre", "gguf-native gets the right ids")
def loader_does_not_know_the_split(r):
    r.entry["backends"] = ["hf-gguf"]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("loader"))


@cases.each()
def test_case(case, planted):
    case.verify(planted)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    releases = {"healthy": byte_level(), "pieces": sentence_piece(), "endless": byte_level(), "typed": byte_level()}
    releases["endless"].gguf["tokenizer.ggml.eos_token_id"] = releases["endless"].id(EOS)
    releases["typed"].gguf["tokenizer.ggml.merges"].pop()
    write_models(folder, [release.write(folder / name) for name, release in releases.items()])
    return check(folder, "--backend", "hf-gguf", "--backend", "mistralrs", "--profile", "quick")


@pytest.mark.parametrize("backend", ["hf-gguf", "mistralrs"])
def test_a_named_engine_is_really_probed(run, backend):
    assert [cell for cell in run.cells(None, backend) if cell["status"] == "error"] == []
    assert run.alarms("healthy", backend, "eos.generation") == {"terminator-ignored": "warn"}, run.out
    (finding,) = run.findings("endless", backend, "eos.generation")
    assert (finding["code"], finding["proved"]) == ("reply-runs-on", True)
    assert 603 in finding["examples"][0]["actual"][:-1]


@pytest.mark.parametrize("backend", ["hf-gguf", "mistralrs"])
def test_a_named_engine_is_compared(run, backend):
    assert run.cell("healthy", backend, "roundtrip.text")["status"] == "pass"
    assert "gguf-merges-differ" in run.alarms("typed", backend, "parity.text")
    assert "gguf-pre-wrong" not in run.alarms("healthy", backend)


def test_another_interpreter_needs_only_its_engine(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", tmp_path / "env/bin/python"]
    subprocess.run([*pip, "install", "--no-deps", "tokenizers==0.21.4"], check=True)
    columns = {name: {"kind": "tokenizers", "python": f"{name}/bin/python"} for name in ("env", "absent")}
    write_models(
        tmp_path, [byte_level().write(tmp_path / "m") | {"backends": ["tokenizers", *columns]}], backends=columns
    )
    run = check(tmp_path, "--profile", "quick")
    assert [run.report["backends"][name].get("version") for name in ("tokenizers", *columns)] == [
        tokenizers.__version__,
        "0.21.4",
        None,
    ]
    assert [run.cell("m", name, "parity.text")["status"] for name in columns] == ["pass", "skipped"]
    assert "install tokenizers for" in run.out


def test_the_manuals_example_registers_a_backend(tmp_path):
    page = (ROOT / "docs/adding-a-backend.md").read_text()
    (tmp_path / "acme.py").write_text(re.search(r"```python\n(# acme.py.*?)```", page, re.DOTALL)[1])
    (info := tmp_path / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[tokparity.backends]\nacme = acme:KIND\n")
    write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    run = check(tmp_path, "--backend", "acme", "--profile", "quick", PYTHONPATH=str(tmp_path))
    assert (run.code, run.cell("m", "acme", "parity.text")["status"]) == (0, "pass")
