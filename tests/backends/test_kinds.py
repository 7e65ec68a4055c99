"""Backends that run only when named, in another interpreter, or from another package."""

import re
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import pytest
import tokenizers

from planting import Cases
from releases import EOS, byte_level, sentence_piece, with_a_character_map
from running import ROOT, check, write_models
from tokparity.backends.kinds.transformers import load_with

pytestmark = pytest.mark.slow

cases = Cases("--profile", "quick", "-k", "parity.text")


@cases.fault({"gguf-loader-differs": "fail"}, "hf-gguf parity.text", '"t5"', base=with_a_character_map, blame="engine")
def loader_skips_the_character_map(r):
    r.entry["backends"] = ["hf-gguf"]


@cases.fault(
    {"gguf-loader-differs": "fail"},
    "hf-gguf parity.text",
    "ggml.pre",
    "as the GGUF describes gives the right ids",
    blame="engine",
)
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


def test_exllama_on_configs_that_it_half_reads(tmp_path):
    unknown, endless = byte_level(), byte_level()
    unknown.config["architectures"] = ["BrandNewForCausalLM"]
    del endless.config["eos_token_id"]
    endless.tokenizer_config["eos_token"] = None
    write_models(tmp_path, [unknown.write(tmp_path / "unknown"), endless.write(tmp_path / "endless")])
    run = check(tmp_path, "--backend", "exllamav2", "--profile", "quick", "-k", "loading.engine or eos.declared")
    assert {cell["status"] for cell in run.cells("unknown", "exllamav2")} == {"inapplicable"}
    assert run.alarms("endless", "exllamav2") == {"default-stop-runs-on": "warn"}


def install(environment, *packages):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", environment / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-compile", *packages], check=True)


def test_an_old_transformers_is_a_column(tmp_path):
    install(tmp_path / "env", "transformers==4.40.2", "tokenizers==0.19.1", "huggingface_hub==0.36.2")
    # Its other needs, torch among them, are ours.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "rest.pth").write_text(sysconfig.get_path("purelib"))
    releases = {"healthy": byte_level(), "endless": byte_level()}
    releases["endless"].generation_config["eos_token_id"] = [601]
    for release in releases.values():
        release.tokenizer["model"]["merges"] = release.gguf["tokenizer.ggml.merges"]  # the spelling of its time
    columns = {kind + "-old": {"kind": kind, "python": "env/bin/python"} for kind in ("hf", "hf-gguf")}
    entries = [release.write(tmp_path / name) | {"backends": [*columns]} for name, release in releases.items()]
    write_models(tmp_path, entries, backends=columns)
    run = check(tmp_path, "--profile", "quick", "-k", "chat.ids or eos.generation")
    assert [cell["status"] for cell in run.cells("healthy", "hf-old")] == ["pass", "pass"], run.out
    assert run.alarms("endless", "hf-old") == {"reply-runs-on": "fail"}
    assert {cell["status"] for cell in run.cells(None, "hf-gguf-old")} == {"skipped"}


@pytest.mark.parametrize(
    ("behind", "reported"), [(None, "cannot convert"), (ImportError("the converter needs protobuf"), "requires the")]
)
def test_a_missing_protobuf_is_blamed_only_where_it_is_the_cause(behind, reported):
    def decode_error():
        raise ImportError("requires the protobuf library")

    def from_pretrained(path):
        """As transformers 4 does it."""
        error = ValueError("cannot convert")
        error.__context__ = behind
        try:
            raise error
        except decode_error():
            return False

    with pytest.raises((ValueError, ImportError), match=reported):
        load_with(SimpleNamespace(from_pretrained=from_pretrained), ".")


def test_another_interpreter_needs_only_its_engine(tmp_path):
    install(tmp_path / "env", "tokenizers==0.21.4")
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
    page = (ROOT / "docs/extending.md").read_text()
    (tmp_path / "acme.py").write_text(re.search(r"```python\n(# acme.py.*?)```", page, re.DOTALL)[1])
    (info := tmp_path / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[tokparity.backends]\nacme = acme:KIND\n")
    write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    run = check(tmp_path, "--backend", "acme", "--profile", "quick", PYTHONPATH=str(tmp_path))
    assert (run.code, run.cell("m", "acme", "parity.text")["status"]) == (0, "pass")
