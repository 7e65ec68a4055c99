"""Working in a model's own folder: init, its models.yaml, --use, and --against a git revision."""

import subprocess

import pytest
import yaml

from releases import CLOSE, byte_level
from running import check, tokparity, write_models

pytestmark = pytest.mark.slow

FILES = ("--backend", "files", "--profile", "quick")
PADDING = (*FILES, "-k", "special.padding")


def padded_with_its_eos(folder):
    release = byte_level()
    release.gguf, release.tokenizer_config["pad_token"] = None, CLOSE
    return release.write(folder)


def test_use_is_the_key(tmp_path):
    padded_with_its_eos(tmp_path / "m")
    assert check(tmp_path, "m", *PADDING).alarms() == {}
    for typed in (["--use", "chat, training"], ["--use", "training", "--use", "chat"]):
        assert (run := check(tmp_path, "m", *PADDING, *typed)).alarms() == {"pad-masks-turn-end": "warn"}
    assert check(tmp_path, *run.findings()[0]["reproduce"].split()[2:], "--strict").code == 1
    assert 'Did you mean "training"?' in check(tmp_path, "m", "--use", "train").err


def test_a_folders_models_yaml_applies_from_anywhere(tmp_path):
    padded_with_its_eos(folder := tmp_path / "m")
    (folder / "ids.jsonl").write_text('{"text": "a", "ids": [5]}')
    known = [{"code": "pad-masks-turn-end", "reason": "our collator masks by position"}]
    entry = {"name": "other", "hf": ".", "use": ["training"], "known": known, "golden": "ids.jsonl"}
    write_models(folder, [entry, {"name": "elsewhere", "hf": "./gone"}])
    for cwd, model in ((folder, "."), (tmp_path, "m")):
        run = check(cwd, model, "--backend", "tokenizers", "-k", "special.padding or golden")
        assert [(cell["model"], cell["status"]) for cell in run.cells()] == [("m", "fail"), ("m", "known")]
    assert check(folder, ".", *PADDING, "--use", "chat").findings() == []


def test_a_folders_models_yaml_cannot_run_code(tmp_path):
    padded_with_its_eos(folder := tmp_path / "m")
    (program := folder / "python").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    entry = {"name": "m", "hf": ".", "trust_remote_code": True, "reference": "own", "backends": ["own", "tokenizers"]}
    write_models(folder, [entry], backends={"own": {"kind": "tokenizers", "python": "python"}})
    run = check(tmp_path, "m", "-k", "loading. or parity.decode")
    assert (run.code, (tmp_path / "ran").exists()) == (0, False)
    assert "not checked: `trust_remote_code` and `backends:` of m/models.yaml" in run.out
    assert check(tmp_path, "m", "-k", "loading.").cell("m", "tokenizers", "loading.engine")["cached"]  # so not trusted


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("models: [{name: a, hf: ./other}]", 0, "since it has no entry for this folder"),
        ("models: [{name: a, hf: ., konwn: []}]", 2, 'm/models.yaml:1: unknown key "konwn"'),
        ("models: [{name: of another program}]", 0, "passed"),
    ],
)
def test_a_models_yaml_that_does_not_apply(tmp_path, text, code, words):
    padded_with_its_eos(tmp_path / "m")
    (tmp_path / "m/models.yaml").write_text(text)
    run = check(tmp_path, "m", *FILES, "-k", "loading.")
    assert (run.code, words in run.out + run.err) == (code, True)


def test_init(tmp_path):
    byte_level().write(folder := tmp_path / "007: new")
    assert tokparity("init", cwd=folder).out == "wrote models.yaml, with 1 model\nnext: tokparity check\n"
    text = (folder / "models.yaml").read_text()
    assert yaml.safe_load(text) == {"models": [{"name": "007: new", "hf": ".", "use": ["chat"]}]}
    (folder / "models.yaml").write_text(pinned := text.replace("# expect", "expect"))
    assert check(folder, *FILES, "-k", "special.expect").code == 0
    again = tokparity("init", folder)
    assert (again.code, "already there" in again.err, (folder / "models.yaml").read_text()) == (2, True, pinned)
    padded_with_its_eos(tmp_path / "second")
    assert "with 2 models" in tokparity("init", cwd=tmp_path).out
    rows = list(check(tmp_path, *FILES, "-k", "loading.").report["models"])
    assert rows == ["007: new", "007: new+model.gguf", "second"]
    assert "no tokenizer or GGUF" in tokparity("init", tmp_path / "reports").err


def test_against_a_git_revision(tmp_path):
    def git(*arguments):
        subprocess.run(
            ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments], cwd=tmp_path, check=True
        )

    def against(revision, model="."):
        return check(folder, model, "--against", revision, *FILES, "-k", "against.")

    byte_level().write(folder := tmp_path / "in/side")
    assert 'no git revision "HEAD" (git: not a git repository' in against("HEAD").out
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "nothing")
    # Like git-lfs, this filter stores something other than the file.
    git("config", "filter.packed.clean", "gzip -n")
    git("config", "filter.packed.smudge", "gunzip")
    (tmp_path / ".gitattributes").write_text("tokenizer.json filter=packed\n")
    git("add", "--all")
    git("commit", "-q", "-m", "first")
    git("branch", "release/one")
    assert (against("HEAD").code, against("HEAD", "model.gguf").code) == (0, 0)
    (changed := byte_level()).rename(CLOSE, "<|done|>")
    changed.write(tmp_path / "changed")
    for path in (tmp_path / "changed").iterdir():
        path.replace(folder / path.name)
    for run in (against("HEAD"), against("release/one"), against("HEAD", "model.gguf")):
        assert (run.code, "<|done|>" in run.out) == (1, True)
    assert "was not yet in git at HEAD~1" in against("HEAD~1").out
    assert ((run := against("HEAD~2")).code, "shallow clone" in run.out) == (2, True)
