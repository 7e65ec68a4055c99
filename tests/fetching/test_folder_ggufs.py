"""A folder's GGUFs are checked with it."""

import numpy as np
import pytest

from releases import byte_level, write_gguf
from running import FAST, check, tokparity, write_models
from tokparity.backends.registry import kinds
from tokparity.config.manifest import load_manifest, single_model
from tokparity.config.plan import Plan

EMBEDDINGS = {"token_embd.weight": np.ones((606, 32), np.float32)}


@pytest.fixture
def folder(tmp_path):
    release = byte_level()
    release.write(tmp_path / "m")
    write_gguf(tmp_path / "m/a-stale.gguf", release.gguf | {"tokenizer.ggml.pre": "llama-bpe"})
    return tmp_path / "m"


def rows(manifest):
    """As xdist's workers get them."""
    plan = Plan.model_validate_json(Plan(manifest=manifest).model_dump_json(exclude_unset=True))
    return {row.name: row.gguf and row.gguf.rpartition("/")[2] for row in plan.rows}


def test_a_stale_gguf_fails_its_folder(tmp_path, folder):
    write_models(tmp_path, [{"name": "m", "hf": "m"}])
    for arguments, again in ((["m"], "--gguf m/a-stale.gguf"), ([], "tokparity check --only m")):
        run = check(tmp_path, *arguments, *FAST, "-k", "parity.text")
        assert (run.code, run.alarms("m+a-stale.gguf")) == (1, {"gguf-pre-wrong": "fail"})
        assert run.cell("m+model.gguf", "gguf", "parity.text")["status"] == "pass"
        assert again in run.findings("m+a-stale.gguf")[0]["reproduce"]


def test_only_models_count_and_each_once(folder):
    keys = byte_level().gguf
    write_gguf(folder / "split.gguf", keys, tensors={"a": np.ones(32, np.float32), **EMBEDDINGS}, split_max_tensors=1)
    write_gguf(folder / "lora.gguf", keys | {"general.type": "adapter"})
    write_gguf(folder / "matrix.gguf", {"general.type": "imatrix"})
    write_gguf(folder / "projector.gguf", {"clip.has_vision_encoder": True})
    write_gguf(folder / "vocoder.gguf", {"tokenizer.ggml.model": "none"}, tensors=EMBEDDINGS)
    write_gguf(folder / "stripped.GGUF", {}, tensors=EMBEDDINGS)
    (folder / "._model.gguf").write_bytes(b"\0\5")
    (folder / "cut.gguf").write_bytes(b"GGUF")
    (folder / "lone-00002-of-00002.gguf").write_bytes((folder / "split-00002-of-00002.gguf").read_bytes())
    others = [
        "a-stale.gguf",
        "cut.gguf",
        "lone-00001-of-00002.gguf",
        "model.gguf",
        "split-00001-of-00002.gguf",
        "stripped.GGUF",
    ]
    assert rows(single_model(str(folder), (), None)) == {"m": None} | {f"m+{name}": name for name in others}


@pytest.mark.parametrize(("key", "expected"), [("[]", None), ("m/model.gguf", "model.gguf")])
def test_an_entry_that_names_its_ggufs_gets_no_others(tmp_path, folder, key, expected):
    (tmp_path / "models.yaml").write_text(f"models: [{{name: m, hf: m, gguf: {key}}}]")
    assert rows(load_manifest(tmp_path / "models.yaml", kinds=kinds())) == {"m": expected}
    assert rows(single_model(str(folder), ("convert",), None)) == {"m": "convert"}


def test_the_other_commands_read_only_a_gguf_that_is_named(tmp_path, folder):
    (folder / "a-stale.gguf").write_bytes(b"GGUF")
    models = write_models(tmp_path, [{"name": "m", "hf": "m", "backends": ["gguf"]}])
    assert tokparity("stops", folder, "--format", "json").code == 0
    run = tokparity("fix", "m", "--models", models, "--out", tmp_path / "out", "--dry-run")
    assert (run.code, "nothing to change" in run.out) == (0, True)
    assert "not checked or repaired: a-stale.gguf, model.gguf: add m to `gguf:`" in run.out
