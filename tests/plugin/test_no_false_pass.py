"""Ways in which a run could say "passed", or the gate "no regression", of a broken release."""

import json
import subprocess
import sys

import pytest

from releases import CLOSE, EOS, TEMPLATE, byte_level, remove_byte
from running import FAST, check, tokparity, write_models
from tokparity.checks import overviews

pytestmark = pytest.mark.slow

TOKENS = "tokenizer.ggml.tokens"


def gate(folder, *options):
    return tokparity("gate", "reports", "--baseline", "baseline.json", *options, cwd=folder)


def before_and_after(folder, release, change, *arguments):
    """The check and the gate of a changed release, once the release as it was has been accepted."""
    write_models(folder, [release.write(folder / "before/m")])
    assert (check(folder, *arguments).code, gate(folder, "--update").code) == (0, 0)
    change(release)
    write_models(folder, [release.write(folder / "after/m")])
    return check(folder, *arguments), gate(folder)


def accepting(code, **more):
    release = byte_level()
    release.entry["known"] = [{"code": code, "reason": "meant", **more}]
    return release


def test_accepting_rare_bytes_does_not_accept_a_lost_letter(tmp_path):
    remove_byte(release := accepting("byte-tokens-missing"), "Ă")
    run, gated = before_and_after(tmp_path, release, lambda r: remove_byte(r, "q"), *FAST, "-k", "roundtrip.")
    assert {(item["status"], '"q"' in item["cause"]) for item in run.findings()} == {("known", False), ("fail", True)}
    assert (run.code, gated.code) == (1, 1)


def test_accepting_lost_markers_does_not_accept_a_lost_word(tmp_path):
    def rename(r, token):
        r.gguf[TOKENS][r.id(token)] = f"[PAD{r.id(token)}]"

    rename(release := accepting("gguf-tokens-differ"), "<|spare|0|>")
    run, _ = before_and_after(tmp_path, release, lambda r: rename(r, "Ġwater"), *FAST, "-k", "parity.decode")
    assert (run.code, len(run.findings())) == (1, 2)


@pytest.mark.parametrize(("entry", "exit_code"), [({}, 0), ({"grade": "warn"}, 1)])
def test_an_accepted_warning_that_becomes_a_failure(tmp_path, entry, exit_code):
    release = accepting("normalizer-step-missing", **entry)
    release.tokenizer["normalizer"] = {"type": "NFC"}
    lowercase = {"normalizer": {"type": "Lowercase"}}
    run, gated = before_and_after(
        tmp_path, release, lambda r: r.tokenizer.update(lowercase), *FAST, "-k", "parity.text"
    )
    assert (run.code, gated.code) == (exit_code, 1)


def swap_words(r):
    vocabulary, tokens = r.tokenizer["model"]["vocab"], r.gguf[TOKENS]
    first, second = vocabulary["Ġtown"], vocabulary["Ġwater"]
    vocabulary["Ġtown"], vocabulary["Ġwater"] = second, first
    tokens[first], tokens[second] = tokens[second], tokens[first]


def drop_the_system_message(r):
    r.use_template(TEMPLATE.replace("in messages", "in messages if message.role != 'system'"))


def drop_a_merge(r):
    del r.tokenizer["model"]["merges"][-1], r.gguf["tokenizer.ggml.merges"][-1]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (swap_words, "the vocabulary"),
        (drop_the_system_message, "the prompt of a chat with a system message"),
        (drop_a_merge, "the merges or scores"),
        (lambda r: r.rename("<|spare|0|>", "<|other|>"), "the added tokens"),
        (lambda r: r.tokenizer.update(normalizer={"type": "Lowercase"}), "the ids of prose"),
        (lambda r: r.files.update({"tokenizer.json": json.dumps(r.tokenizer, indent=1)}), None),
    ],
)
def test_a_change_in_every_file_breaks_the_gate(tmp_path, change, named):
    run, gated = before_and_after(tmp_path, byte_level(), change, *FAST, "-k", "loading.")
    assert (run.code, gated.code, f"changed in {named}. " in gated.out) == (0, bool(named), bool(named)), gated.out
    baseline = json.loads((tmp_path / "baseline.json").read_text())
    del baseline["models"]["m"]["fingerprints"]
    (tmp_path / "baseline.json").write_text(json.dumps(baseline))
    assert gate(tmp_path).code == 0


def test_a_run_that_aborts_leaves_no_report_to_gate(tmp_path):
    models = write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    assert (check(tmp_path, *FAST, "-k", "loading.").code, gate(tmp_path, "--update").code) == (0, 0)
    models.write_text(models.read_text().replace("gguf:", "ggfu:"))
    assert tokparity("check", cwd=tmp_path).code == 2
    assert [path.name for path in (tmp_path / "reports").iterdir()] == ["report.last-complete.json"]
    assert "the last check did not finish" in gate(tmp_path).err


def test_a_check_with_nothing_to_try_does_not_pass(tmp_path):
    release = byte_level()
    release.gguf, release.tokenizer_config["tokenizer_class"] = None, "ByT5Tokenizer"  # its vocabulary is in its code
    del release.files["tokenizer.json"]
    run = check(tmp_path, release.write(tmp_path / "m")["hf"], "-k", "special.rows")
    assert (run.code, run.cell("m", "files", "special.rows")["status"]) == (2, "skipped")


def test_a_link_that_breaks_is_seen_through_the_cache(tmp_path):
    arguments = (byte_level().write(tmp_path / "m")["hf"], "-k", "loading.files")
    assert check(tmp_path, *arguments).code == 0
    for name in ("chat_template.jinja", "additional_chat_templates/tool_use.jinja"):
        (link := tmp_path / "m" / name).parent.mkdir(exist_ok=True)
        link.symlink_to("gone")
        assert check(tmp_path, *arguments).alarms() == {"file-unreadable": "fail"}
        link.unlink()


def test_the_run_says_what_it_left_out(tmp_path):
    release = byte_level()
    gguf, release.gguf = release.write(tmp_path / "both")["gguf"], None
    run = check(tmp_path, release.write(tmp_path / "m")["hf"], *FAST, "-k", "loading.")
    left_out = "".join(line for line in run.out.splitlines() if line.startswith("not checked: "))
    assert all(way in left_out for way in ("--gguf convert", "-k", "--backend", "--profile deep"))
    assert "--gguf convert" in (tmp_path / "reports/report.md").read_text()
    alone = check(tmp_path, gguf, *FAST, "-k", "loading.")
    assert "check that model, with --gguf" in alone.out
    assert "model.gguf: add --gguf both" in check(tmp_path, "both", "--gguf=other.gguf", "-k", "special.rows").out
    assert alone.report["backends"]["gguf"]["build"].startswith("llama.cpp ")


def test_the_plugin_brings_the_built_in_checks(tmp_path):
    release = byte_level()
    release.rename(CLOSE, "<|done|>")
    release.gguf["tokenizer.ggml.eos_token_id"] = release.id(EOS)
    write_models(tmp_path, [release.write(tmp_path / "m")])
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["tokparity.plugin"]')
    (tmp_path / "test_eos.py").write_text(
        "from tokparity.plugin import check\n"
        "@check('own.uncounted')\ndef test_one(model): pass\n"
        "@check('own.empty')\ndef test_two(model, found): found.inputs = 0\n"
    )

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", *FAST, "-k", "own. or eos.declared", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        cells = json.loads((tmp_path / "reports/report.json").read_text())["results"]
        return done, {cell["check"]: cell["status"] for cell in cells}

    done, statuses = run("-n", "1")
    assert (done.returncode, statuses) == (1, {"own.uncounted": "pass", "own.empty": "skipped", "eos.declared": "fail"})
    assert "none of tokparity's ran" in run("test_eos.py")[0].stdout


def test_a_check_that_another_plugin_ends_has_not_passed(tmp_path):
    write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["tokparity.plugin", "meddler"]\n')
    (tmp_path / "meddler.py").write_text(
        "import pytest\n@pytest.hookimpl(tryfirst=True)\ndef pytest_runtest_call(item):\n"
        "    if 'parity' in item.name: raise RuntimeError('not today')\n"
    )
    command = [sys.executable, "-m", "pytest", *FAST, "-k", "parity.text or chat.content"]
    subprocess.run(command, cwd=tmp_path, capture_output=True)
    cells = {cell["check"]: cell for cell in json.loads((tmp_path / "reports/report.json").read_text())["results"]}
    assert (cells["parity.text"]["status"], "not today" in cells["parity.text"]["reason"]) == ("error", True)
    assert (cells["chat.content"]["status"], cells["chat.content"]["inputs"] > 0) == ("pass", True)
    subprocess.run(command, cwd=tmp_path, capture_output=True)
    cells = {cell["check"]: cell for cell in json.loads((tmp_path / "reports/report.json").read_text())["results"]}
    assert (cells["chat.content"]["status"], cells["chat.content"]["cached"]) == ("pass", True)


@pytest.mark.parametrize(("broken", "check_id"), [("fingerprints", "loading.files"), ("features", "chat.content")])
def test_a_bug_in_what_a_check_adds_to_the_report_is_an_error(tmp_path, monkeypatch, broken, check_id):
    monkeypatch.setattr(overviews, broken, lambda model: 1 / 0)
    run = check(tmp_path, byte_level().write(tmp_path / "m")["hf"], "--no-cache", "--backend", "files", "-k", check_id)
    assert (run.code, {cell["status"] for cell in run.cells()}) == (2, {"error"})
