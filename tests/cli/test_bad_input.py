"""Bad files, limits and a hostile machine: a clear message, with no traceback, hang or silent pass."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from releases import byte_level, sentence_piece
from reports import cell, report
from running import FAST, Run, check, tokparity, write_models
from tokparity.reporting.baseline import baseline_json, baseline_of

pytestmark = pytest.mark.slow

DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2 + 1],
    "LFS": lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML": lambda data: b"<!DOCTYPE html>\n<h1>429</h1>",
    "list": lambda data: b"[1]",
    "nested": lambda data: b"[" * 200_000,
}
FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "config.json",
    "generation_config.json",
    "tokenizer.model",
    "model.gguf",
)
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


def capped(folder, *arguments, limits=((resource.RLIMIT_DATA, 2 * 2**30),)):
    """The timeout only turns a hang into a failure."""

    def cap():
        for limit, value in limits:
            if limit != resource.RLIMIT_DATA or sys.platform == "linux":  # macOS has mapped more than that already
                resource.setrlimit(limit, (value, value))

    command = [sys.executable, "-m", "tokparity", "check", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, preexec_fn=cap, timeout=240)
    assert not any(words in done.stdout + done.stderr for words in ("Traceback", "broke:", "broke at")), (
        done.stdout + done.stderr
    )
    report = folder / "reports/report.json"
    return Run(done.returncode, done.stdout, done.stderr, json.loads(report.read_text()) if report.exists() else None)


def test_every_kind_of_damage_to_every_file_is_named(tmp_path):
    entries = {}
    for file in FILES:
        for kind, damage in DAMAGE.items():
            entries[file, kind] = sentence_piece().write(tmp_path / f"{kind} é {file}")
            path = Path(entries[file, kind]["hf"], file)
            path.write_bytes(damage(path.read_bytes()))
    for file in FILES[:-1]:
        entries[file, "link"] = sentence_piece().write(tmp_path / f"link {file}")
        (path := Path(entries[file, "link"]["hf"], file)).unlink()
        path.symlink_to("gone")
    write_models(tmp_path, list(entries.values()))
    run = check(tmp_path, *FAST, "-k", "loading.files")
    for (file, kind), entry in entries.items():
        (finding,) = run.findings(entry["name"])
        assert (finding["code"], finding["cause"].partition(":")[0]) == ("file-unreadable", file), kind
    assert run.code == 1


def test_files_that_are_missing(tmp_path):
    def only(name, *files):
        release = byte_level()
        release.files["vocab.json"] = release.tokenizer["model"]["vocab"]
        release.files, release.gguf = {file: release.files[file] for file in files}, None
        return release.write(tmp_path / name)

    os.mkfifo(tmp_path / "pipe.gguf")
    entries = [only("config", "config.json"), only("settings", "tokenizer_config.json"), only("vocab", "vocab.json")]
    write_models(tmp_path, [*entries, {"name": "pipe", "gguf": "pipe.gguf"}, {"name": "home", "hf": "~nobody-here/m"}])
    run = check(tmp_path, "--profile", "quick", "--backend", "hf")
    for name in ("config", "settings", "vocab", "pipe", "home"):
        assert {"fail", "error"} & {cell["status"] for cell in run.cells(name)}, name
    assert all(words in run.out for words in ("no tokenizer here", "pipe.gguf: this is not a file", "no such folder"))


def test_the_limits_on_a_release_hold_under_a_cap_on_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKPARITY_TIMEOUT", "3")
    huge, far, greedy, spinning = (byte_level() for _ in range(4))
    far.tokenizer["model"]["vocab"]["far"] = 4_000_000_000
    greedy.use_template("{{ 'x' * 10**10 }}")
    spinning.use_template("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}")
    named = {"huge": huge, "far": far, "greedy": greedy, "spinning": spinning}
    write_models(tmp_path, [release.write(tmp_path / name) for name, release in named.items()])
    os.truncate(tmp_path / "huge/tokenizer.json", 20 * 2**30)
    run = capped(tmp_path, *FAST, "--backend", "tokenizers", "-k", "loading. or chat.copies")
    causes = {name: " ".join(item["cause"] for item in run.findings(name)) for name in named}
    assert "tokenizer.json: the file is over the limit of 512 MiB" in causes["huge"]
    assert "less than 4000000" in causes["far"]
    assert "chat_template: MemoryError: rendering takes over 2 GiB" in causes["greedy"]
    assert "chat_template: no answer in 3 s" in causes["spinning"]


@pytest.mark.parametrize(
    ("text", "message"),
    [(LAUGHS, "Look for an alias"), ("models: " + "[" * 200_000, "nest"), ("#" * 17 * 2**20, "limit of 16 MiB")],
    ids=["aliases", "nesting", "size"],
)
def test_the_limits_on_models_yaml_hold_under_a_cap_on_memory(tmp_path, text, message):
    (tmp_path / "models.yaml").write_text(text)
    run = capped(tmp_path)
    assert (run.code, run.err.startswith("models.yaml"), message in run.err) == (2, True, True), run.err


def test_a_full_disk_is_an_error_and_leaves_the_last_report(tmp_path):
    write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    whole = check(tmp_path, *FAST, "-k", "loading.").report
    run = capped(tmp_path, *FAST, "--no-cache", limits=[(resource.RLIMIT_FSIZE, 2000)])
    assert (run.code, run.report) == (2, None)
    assert json.loads((tmp_path / "reports/report.last-complete.json").read_text()) == whole
    assert "Make room, or set TMPDIR" in run.out
    assert "report.json: cannot write" in run.err
    assert not list(tmp_path.glob("reports/*.partial"))


def test_a_repositorys_code_runs_only_with_consent(tmp_path):
    release = byte_level()
    release.config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    release.tokenizer_config |= {"auto_map": {"AutoTokenizer": [None, "own.Own"]}, "tokenizer_class": "Own"}
    release.files["own.py"] = (
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "from transformers import LlamaConfig, PreTrainedTokenizerFast\n"
        "class Config(LlamaConfig): pass\n"
        "class Own(PreTrainedTokenizerFast): pass\n"
    )
    entry = release.write(tmp_path / "m")
    write_models(tmp_path, [entry | {"gguf": "convert"}])
    check(tmp_path, *FAST, "--backend", "hf", "-k", "loading. or eos.generation")
    assert not (tmp_path / "ran").exists()
    write_models(tmp_path, [entry | {"trust_remote_code": True}])
    run = check(tmp_path, "--backend", "hf", "-k", "loading.engine or eos.generation")
    assert (run.code, (tmp_path / "ran").exists()) == (0, True)


def test_workers_that_are_killed_at_any_moment_change_no_result(tmp_path):
    faulty = byte_level()
    faulty.gguf["tokenizer.ggml.pre"] = "qwen2"
    write_models(tmp_path, [faulty.write(tmp_path / "faulty"), byte_level().write(tmp_path / "healthy")])
    expected = check(tmp_path, *FAST, "--no-cache")
    shutil.rmtree(tmp_path / "reports")
    command = [sys.executable, "-m", "tokparity", "check", *FAST, "--no-cache"]
    process, first_seen, killed = psutil.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL), {}, set()
    while process.poll() is None:
        time.sleep(0.02)
        with suppress(psutil.Error):
            for child in process.children():
                # Each engine once, at another age. Twice in one call is taken for a crash.
                engine = " ".join(child.cmdline()[2:3])
                age = time.monotonic() - first_seen.setdefault(engine, time.monotonic())
                if "tokparity.backends" in engine and engine not in killed and age >= 0.3 * len(killed):
                    killed.add(engine)
                    child.kill()
    run = Run(process.returncode, "", "", json.loads((tmp_path / "reports/report.json").read_text()))
    assert killed
    assert (run.code, run.outcomes()) == (1, expected.outcomes())


@pytest.mark.parametrize("name", ["::error::x", " ::stop-commands::x", "a ##[error]x", "a" * 235 + " ::error::x"])
def test_no_name_becomes_a_command_of_a_ci_runner(tmp_path, name):
    release = byte_level()
    release.gguf["tokenizer.ggml.pre"] = "qwen2"
    entry = release.write(tmp_path / "m")
    gguf = str((tmp_path / "m/model.gguf").rename(tmp_path / f"m/{name}.gguf"))
    write_models(tmp_path, [entry | {"name": name, "gguf": gguf}, {"name": f"{name}2", "hf": f"./{name}"}])
    (tmp_path / "baseline.json").write_text(baseline_json(baseline_of(report(cell((f"{name}3", "hf", "a.b"))))))
    runs = [
        check(tmp_path, *FAST),
        tokparity("gate", "reports", "--baseline", "baseline.json", cwd=tmp_path),
        tokparity("inspect", gguf, "--backend", "gguf", cwd=tmp_path),
        tokparity("gate", name, "--baseline", name, cwd=tmp_path),
    ]
    assert all(name[-3:] in run.out + run.err for run in runs)
    assert [line for run in runs for line in (run.out + run.err).splitlines() if re.search(r"^\s*::|##\[", line)] == []
