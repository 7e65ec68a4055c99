"""Quantisations share results, and each case here is a difference that must end the sharing."""

import numpy as np
import pytest

from releases import EOS, byte_level, write_gguf
from running import FAST, check

pytestmark = pytest.mark.slow


def quantise(path, keys, rows=606, **changes):
    path.parent.mkdir(exist_ok=True)
    own = {"general.file_type": len(path.name), "quantize.imatrix.file": path.name}
    return write_gguf(path, keys | own | changes, tensors={"token_embd.weight": np.ones((rows, 32), np.float32)})


def test_quantisations_are_checked_once_and_get_what_they_would_have_got_alone(tmp_path):
    release = byte_level()
    release.write(tmp_path / "m")
    keys = release.gguf | {"tokenizer.ggml.pre": "qwen2", "tokenizer.ggml.eos_token_id": release.id(EOS)}
    for name in ("Q4.gguf", "b-Q4.gguf"):
        quantise(tmp_path / "q" / name, keys)
    both = check(tmp_path, "m", "--gguf", "q", *FAST, "--no-cache")
    alone = check(tmp_path, "m", "--gguf", "q/b*", *FAST, "--no-cache")
    assert {"gguf-pre-wrong", "reply-runs-on"} <= both.alarms("m+b-Q4.gguf").keys()
    assert not any(cell["cached"] for cell in both.cells("m+Q4.gguf") + alone.cells())
    ran = [cell for cell in both.cells("m+b-Q4.gguf") if cell["status"] in ("pass", "warn", "fail")]
    assert [cell["check"] for cell in ran if not cell["cached"]] == ["special.rows", "special.trained"]  # weights
    assert alone.outcomes().items() <= both.outcomes().items()
    assert both.report["models"]["m+b-Q4.gguf"] == alone.report["models"]["m+b-Q4.gguf"]


def test_what_differs_is_checked_in_each_file(tmp_path):
    release, folder = byte_level(), tmp_path / "q"
    for token in ("<|endoftext|>", "</s>", "<s>", "<unk>"):  # llama.cpp wants these of a Phi-3
        release.append(token)
    changes = {
        "a": {},
        "b": {},
        "cut": {},
        "name": {"general.name": "Phi-3"},
        "ollama": {},
        "refused": {"general.file_type": "Q4"},
        "rows": {"rows": 500},
        "split-00001-of-00002": {},
        "template": {"tokenizer.chat_template": "{% if"},
    }
    for name, own in changes.items():
        quantise(folder / f"{name}.gguf", release.gguf, **{"rows": 610} | own)
    (folder / "cut.gguf").write_bytes((folder / "cut.gguf").read_bytes()[:-64])
    (folder / "Modelfile").write_text('FROM ollama.gguf\nPARAMETER stop """\n"""\n')
    chosen = "loading or special.rows or special.markers or chat.copies or chat.modelfile"
    run = check(tmp_path, "q", *FAST, "--no-cache", "-k", chosen)
    assert [name for name in changes if not run.alarms(f"q+{name}.gguf")] == ["a", "b", "name"]
    assert {cell["model"] for cell in run.cells() if cell["cached"]} == {"q+b.gguf"}


def test_a_finding_about_an_earlier_gguf_of_the_same_name_keeps_that_name(tmp_path):
    release = byte_level()
    quantise(tmp_path / "old/a.gguf", release.gguf | {"tokenizer.ggml.pre": "qwen2"})
    for name in "ab":
        quantise(tmp_path / f"q/{name}.gguf", release.gguf)
    options = ("--against", "old/a.gguf", *FAST, "--no-cache", "-k", "against.text")
    both, alone = (check(tmp_path, source, *options) for source in ("q", "q/b*"))
    assert alone.findings() and alone.outcomes().items() <= both.outcomes().items()


def test_a_check_that_reads_weights_runs_again_when_only_a_ggufs_tensors_change(tmp_path):
    release = byte_level()
    path = tmp_path / "a.gguf"

    def cached_checks():
        run = check(tmp_path, path, *FAST, "-k", "special.rows or chat.prompt")
        return [cell["check"] for cell in run.cells() if cell["cached"]]

    quantise(path, release.gguf)
    cached_checks()
    assert cached_checks() == ["chat.prompt", "special.rows"]
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    assert cached_checks() == ["chat.prompt"]
