"""Commands that rewrite or copy files keep their modes, and say what they leave out."""

import pytest

from releases import EOS, byte_level
from reports import cell, finding, save
from running import tokparity, write_models

pytestmark = pytest.mark.slow

MODES = {"config.json": 0o600, "tokenizer.json": 0o444, "scripts": 0o750, "scripts/run.sh": 0o755, ".": 0o700}


def faulty():
    release = byte_level()
    release.config["bos_token_id"] = release.id(EOS)
    return release


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("command", [["fix", "m"], ["add-tokens", "m", "<|new|>"]])
def test_a_copy_has_the_modes_of_its_original(tmp_path, command):
    release = faulty()
    release.gguf = None
    release.add_weights()
    release.write(folder := tmp_path / "m")
    for name in ("scripts", ".git", ".cache"):
        (folder / name).mkdir()
        (folder / name / "run.sh").write_text("true")
    for name, wanted in MODES.items():
        (folder / name).chmod(wanted)
    run = tokparity(*command, "--out", "out", cwd=tmp_path)
    assert {name: mode(tmp_path / "out" / name) for name in MODES} == MODES
    assert "not copied, since they record the original's history and downloads: .git, .cache" in run.out


def test_so_has_a_repaired_gguf(tmp_path):
    release = byte_level()
    release.gguf["tokenizer.ggml.eos_token_id"] = release.id(EOS)
    release.write(tmp_path / "m")
    (tmp_path / "m/model.gguf").chmod(0o640)
    assert tokparity("fix", "m/model.gguf", "--out", "out", cwd=tmp_path).code == 0
    assert mode(tmp_path / "out/model.gguf") == 0o640


def test_a_copy_from_the_hub_names_the_weights_that_it_lacks(tmp_path, hub):
    (release := faulty()).add_weights()
    hub.push(release.files)
    run = tokparity("fix", "o/m", "--out", "out", cwd=tmp_path, **hub.variables)
    assert "never downloaded from the hub: model.safetensors" in run.out


def test_a_file_that_is_rewritten_keeps_its_mode(tmp_path):
    models, baseline = write_models(tmp_path, [{"name": "m", "hf": "."}]), tmp_path / "baseline.json"
    save(tmp_path / "reports/report.json", cell("m hf a.b", finding(place={}, values={})))
    update = ("gate", "reports", "--baseline", baseline, "--update")
    tokparity(*update, cwd=tmp_path)
    models.chmod(0o600)
    baseline.chmod(0o664)
    assert tokparity("accept", "reply-runs-on", "--reason", "meant", cwd=tmp_path).code == 0
    assert tokparity(*update, cwd=tmp_path).code == 0
    assert (mode(models), mode(baseline), "meant" in models.read_text()) == (0o600, 0o664, True)
