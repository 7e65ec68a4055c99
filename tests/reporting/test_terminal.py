"""What a person reads at the end of a run."""

import io
import time
from pathlib import Path

import pytest
from rich.console import Console

from releases import EOS, byte_level
from reports import cell, finding, publish, report
from running import FAST, check, tokparity
from tokparity import Report
from tokparity.backends.registry import kinds
from tokparity.cli import display as display_module
from tokparity.config.manifest import Contents, Entry, Manifest
from tokparity.config.plan import Plan
from tokparity.plugin.report_builder import ReportBuilder
from tokparity.reporting.outputs import write_reports
from tokparity.reporting.terminal import print_report
from tokparity.reporting.verdict import RunVerdict


def printed(made):
    print_report(Console(file=(text := io.StringIO()), width=200), RunVerdict(made))
    return text.getvalue()


def test_one_fault_is_shown_and_counted_once():
    example = {"text": "a", "expected": [1], "actual": [2], "expected_from": "tokenizer.json"}
    fault = finding(examples=[example], summary="replies never end")
    cells = [cell(f"m {place}", fault) for place in ("hf eos.declared", "hf eos.generation", "exllamav2 eos.declared")]
    text = printed(report(*cells, cell("m files loading.files"), cell("m exllamav2 eos.generation", status="skipped")))
    assert text.splitlines()[:4] == [
        "FAIL  replies never end  [reply-runs-on]",
        '    text            "a"',
        "    tokenizer.json  1",
        "    transformers    2",
    ]
    assert text.splitlines()[-7:] == [
        "Verdict for m",
        "  model files       FAIL    replies never end",
        "  transformers 1.0  FAIL    as for model files",
        "  ExLlamaV2 1.0     FAIL    as for model files; 1 check did not run, generation among them",
        "  No engine was given the model's weights or architecture, so a pass does not show that it can run them.",
        "  A pass shows that the engine stops on the stop token, "
        "and not that the model writes it: --weights tries that.",
        "failed: 1 failure in 4 checks, 1 more skipped; 0 s, standard profile, seed 0",
    ]


def test_models_and_ggufs_that_share_a_cause_share_its_lines():
    def of(name, stored):
        words = {"cause": f"{name}: pre is {stored}", "place": {"file": name}, "values": {"stored": stored}}
        return cell(f"{name} gguf parity.text", finding("gguf-pre-wrong", "warn", **words))

    made = report(of("a.gguf", "x"), of("bé.gguf", "x"), of("c.gguf", "y"), cell("d.gguf gguf parity.text"))
    models = {name: info.model_copy(update={"gguf": f"quants/{name}"}) for name, info in made.models.items()}
    text = printed(made.model_copy(update={"models": models}))
    assert (text.count("[gguf-pre-wrong]"), "where  a.gguf, bé.gguf in llama.cpp" in text) == (2, True)
    assert "  llama.cpp 1.0  WARN    warns for a.gguf, bé.gguf, c.gguf; tried tokenizing\n" in text
    assert "passed: 2 warnings in 4 checks" in text


def test_an_engine_does_not_plainly_pass_on_files_that_fail():
    text = printed(report(cell("m files chat.content", finding()), cell("m hf chat.ids")))
    assert "PASS    nothing beyond what fails in the model files" in text


def test_no_engine_is_shown_by_an_id_that_is_not_its_name():
    unnamed = [name for name, kind in kinds().items() if kind.title not in kind.column_title]
    assert unnamed == ["gguf-native", "hf-gguf"]
    assert all("GGUF" in kinds()[name].column_title for name in unnamed)


def test_the_next_command_works(tmp_path):
    def following(*arguments):
        words = check(tmp_path, *arguments, *FAST, "-k", "eos.declared").out.splitlines()[-1].split()
        assert (words[:2], tokparity(*words[2:], cwd=tmp_path).code) == (["next:", "tokparity"], 0)
        return " ".join(words[2:])

    release = byte_level()
    release.gguf["tokenizer.ggml.eos_token_id"] = release.id(EOS)
    release.write(tmp_path / "m")
    assert following("m/model.gguf") == "fix m/model.gguf --out fixed"
    assert following("fixed/model.gguf") == "gate reports/report.json --baseline baseline.json --update"
    assert following("fixed/model.gguf") == "gate reports/report.json --baseline baseline.json"


@pytest.mark.parametrize("is_terminal", [False, True])
def test_long_work_says_what_it_is_doing(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(display_module, "QUIET_SECONDS", 0.01)
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    plan = Plan(manifest=Manifest(contents=Contents(models=(Entry(name="a/b", hf="."),)), folder=Path()))
    display, said = display_module.ProgressDisplay(plan, ReportBuilder()), ""
    with display.shown():
        display.pytest_runtest_logstart("test_loading.py::test_it[a/b/hf/loading.engine]")
        for _ in range(3000):
            if "a/b: loading in transformers" in (said := said + capsys.readouterr().err):
                break
            time.sleep(0.01)
        time.sleep(0.1)
    said += capsys.readouterr().err
    assert ("a/b: loading in transformers" in said, "\x1b" in said) == (True, is_terminal)
    assert is_terminal or said.count("loading in transformers") == 1


def test_a_pass_says_what_was_tried_and_claims_no_more(tmp_path):
    cells = [cell("m mistralrs parity.text"), cell("m mistralrs eos.generation"), cell("m tokenizers roundtrip.text")]
    write_reports(whole := report(*cells), tmp_path)
    card = (publish(tmp_path, tmp_path / "report.json") / "models/m.md").read_text()
    shown = str(Report.judged(whole, strict=False, require=()))
    for text in (shown, card, *((tmp_path / name).read_text() for name in ("report.md", "index.html"))):
        assert ("tokenizing, stop tokens" in text, "does not show that it can run them" in text) == (True, True)
    assert "PASS    tried tokenizing\n" in shown
