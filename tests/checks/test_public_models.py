"""Real models from the hub, with the divergences that they are known to have."""

import json
import shutil

import pytest

from public_models import BART, BERT, GPT2, SMOLLM2, T5, named
from running import check, write_models
from tokparity.fetching.hub import download
from tokparity.inputs.packing import Inputs, unicode_sweep

pytestmark = pytest.mark.slow

MODELS = {"smollm2": SMOLLM2, "gpt2": GPT2, "t5": T5, "bert": BERT}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("public")
    write_models(folder, [{"name": name, **source, "gguf": "convert"} for name, source in MODELS.items()])
    return check(folder, "-k", "(parity.text or roundtrip.text) and not exllamav2")


@pytest.mark.parametrize(
    ("model", "backend", "check_id", "code", "status"),
    [
        ("smollm2", "hf", "parity.text", "class-overrides-pipeline", "fail"),
        ("smollm2", "tokenizers", "roundtrip.text", "byte-tokens-missing", "warn"),
        ("bert", "gguf", "parity.text", "wordpiece-truncates-decomposition", "fail"),
        ("bert", "gguf", "parity.text", "wordpiece-drops-marks", "fail"),
        ("bert", "gguf", "parity.text", "long-word-limit", "warn"),
        ("t5", "gguf", "parity.text", "gguf-tokens-differ", "fail"),
        ("t5", "gguf", "parity.text", "normalizers-disagree", "warn"),
        ("t5", "sentencepiece", "parity.text", "rare-whitespace", "warn"),
        ("t5", "sentencepiece", "parity.text", "tied-scores", "note"),
        ("t5", "hf", "parity.text", "tied-scores", "note"),
        ("gpt2", "gguf", "roundtrip.text", "decoding-removes-spaces", "warn"),
    ],
)
def test_each_divergence_is_one_finding_at_its_grade(run, model, backend, check_id, code, status):
    assert [item["status"] for item in run.findings(model, backend, check_id) if item["code"] == code] == [status]


def test_the_rebuilt_tokenizers_have_the_ids_of_their_sources(run):
    statuses = [run.cell(model, "gguf-native", "parity.text")["status"] for model in ("smollm2", "gpt2", "bert")]
    assert statuses == ["pass"] * 3


def test_tokenizers_is_the_odd_one_out_on_tied_scores(run):
    (tie,) = [item for item in run.findings("t5", "gguf", "parity.text") if item["code"] == "tied-scores"]
    assert (tie["status"], tie["odd_one_out"], tie["examples"][0]["text"]) == ("note", "tokenizers", "-" * 7)


def test_nothing_is_unexplained(run):
    assert [item for item in run.findings() if item["code"].startswith("unexplained")] == []


def test_the_ids_of_the_first_finding(run):
    (finding,) = run.findings("smollm2", "hf", "parity.text")
    example = finding["examples"][0]
    assert (example["text"], example["expected"], example["actual"]) == ("\n\n1", [1116, 33], [198, 198, 33])
    assert finding["summary"] == (
        "prompts get different ids in transformers: it splits whitespace before a digit differently from tokenizer.json"
    )
    assert run.report["models"]["smollm2"]["revision"] == SMOLLM2["revision"]


def test_new_code_points_are_a_note(tmp_path, monkeypatch):
    add_packed = Inputs.add_packed
    monkeypatch.setattr(Inputs, "add_packed", lambda inputs, texts, *more: add_packed(inputs, texts[::17], *more))
    unicode_sweep.cache_clear()
    arguments = ("--gguf", "convert", "--profile", "deep", "--backend", "gguf", "-k", "parity.unicode")
    run = check(tmp_path, *named(GPT2), *arguments)
    unicode_sweep.cache_clear()
    assert [(item["code"], item["status"]) for item in run.findings()] == [("unicode-table-age", "note")]
    assert run.code == 0


def test_a_copy_with_the_wrong_eos_runs_on(tmp_path):
    copy = shutil.copytree(
        download(SMOLLM2["hf"], SMOLLM2["revision"], ["*.json"], offline=False).path, tmp_path / "copy"
    )
    (copy / "generation_config.json").write_text(json.dumps({"eos_token_id": 0}))
    run = check(tmp_path, copy, "--backend", "hf", "-k", "eos.generation")
    (finding,) = run.findings()
    assert (run.code, finding["fix"]) == (1, "set eos_token_id to [0, 2] in generation_config.json")
    assert "<|im_end|>" in finding["examples"][0]["actual_pieces"][:-1]


def test_only_tokenizer_files_are_downloaded_and_then_serve_offline(tmp_path):
    arguments, home = (*named(GPT2), "--backend", "files"), str(tmp_path / "hub")
    before = check(tmp_path, *arguments, "--offline", HF_HUB_CACHE=home)
    assert (before.code, before.out.count("not in the cache")) == (2, 1)
    assert check(tmp_path, *arguments, HF_HUB_CACHE=home).code == 0
    assert {path.suffix for path in (tmp_path / "hub").glob("*/snapshots/*/*")} == {".json", ".txt"}
    assert check(tmp_path, *arguments, HF_HUB_CACHE=home, HF_HUB_OFFLINE="1").code == 0


def test_the_converter_may_refuse(tmp_path):
    run = check(tmp_path, *named(BART), "--gguf", "convert", "--backend", "gguf", "-k", "loading.")
    assert run.code == 2
    assert run.out.count("llama.cpp's converter refused it") == 1
