"""`fix` on a folder of quantisations."""

import gguf
import numpy as np
import pytest

from bigrams import with_weights
from releases import EOS, byte_level, write_gguf
from running import tokparity, write_models

pytestmark = pytest.mark.slow

WEIGHTS = {"token_embd.weight": np.ones((606, 32), np.float32), "other": np.arange(32, dtype=np.float32)}
SPLIT = [f"Q8/m-0000{part}-of-00002.gguf" for part in (1, 2)]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def quants(tmp_path):
    release, folder = byte_level(), tmp_path / "quants"
    (folder / "Q8").mkdir(parents=True)
    faulty = release.gguf | {"tokenizer.ggml.eos_token_id": release.id(EOS)}
    write_gguf(folder / "Q8/m.gguf", faulty, tensors=WEIGHTS, split_max_tensors=1)
    write_gguf(folder / "a.gguf", faulty, tensors=WEIGHTS)
    write_gguf(folder / "sound.gguf", release.gguf, tensors=WEIGHTS)
    write_gguf(folder / "mmproj.gguf", {"clip.has_vision_encoder": True})
    (folder / "README.md").write_text("A card.")
    return folder


def test_a_folder_is_repaired_in_one_run(tmp_path, quants):
    before, out = contents(quants), tmp_path / "out"
    run = tokparity("fix", quants, "--out", out)
    after = contents(out)
    assert (run.code, contents(quants), after.keys()) == (0, before, before.keys()), run.out + run.err
    assert {name for name in before if before[name] != after[name]} == {"a.gguf", SPLIT[0]}
    assert (run.out.count("_token_id: 603"), f"--- {SPLIT[0]}, a.gguf\n" in run.out) == (1, True)
    assert "needed nothing, and copied unchanged: sound.gguf\n" in run.out
    tensors = gguf.GGUFReader(out / "a.gguf").tensors
    assert [tensor.data.tobytes() for tensor in tensors] == [array.tobytes() for array in WEIGHTS.values()]
    assert "never changed" in tokparity("fix", quants, "--out", quants / "fixed").err


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
def test_a_failure_that_is_left_in_one_file_does_not_stop_the_others(tmp_path, quants, dry_run):
    release = byte_level()
    (quants / "sound.gguf").write_bytes((quants / "sound.gguf").read_bytes()[:-64])
    write_gguf(quants / "rows.gguf", release.gguf, tensors={"token_embd.weight": np.ones((9, 32), np.float32)})
    release.gguf = None
    models = write_models(tmp_path, [release.write(tmp_path / "m") | {"gguf": "quants", "backends": ["gguf"]}])
    run = tokparity("fix", "m", "--models", models, "--out", tmp_path / "out", *dry_run)
    assert (run.code, f"--- {SPLIT[0]}, a.gguf\n" in run.out) == (1, True), run.out + run.err
    assert ("truncated" in run.out, "rows.gguf" in run.out, "needed nothing" in run.out) == (True, True, False)
    expected = {*release.files, *SPLIT, "a.gguf", "rows.gguf", "sound.gguf"}
    assert contents(tmp_path / "out").keys() == (set() if dry_run else expected)


def test_a_dry_run_does_not_take_its_own_lack_of_tensors_for_damage(tmp_path):
    release = with_weights()
    release.gguf["tokenizer.ggml.pre"] = "gpt-2"
    models = write_models(tmp_path, [release.write(tmp_path / "m") | {"backends": ["tokenizers", "gguf"]}])
    run = tokparity("fix", "m", "--models", models, "--out", tmp_path / "out", "--dry-run")
    assert (run.code, "+ tokenizer.ggml.pre" in run.out, "left:" in run.out) == (0, True, False), run.out


def test_files_of_one_name_are_not_written_over_each_other(tmp_path, quants):
    (quants / "Q8/a.gguf").write_bytes((quants / "a.gguf").read_bytes())
    run = tokparity("fix", quants / "a.gguf", "--gguf", quants / "Q8/a.gguf", "--out", tmp_path / "out")
    assert (run.code, "two of the GGUFs are called a.gguf" in run.err) == (2, True)
