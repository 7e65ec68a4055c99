"""What a person reads at the end of a run."""

import io
import re
import shlex
import time
from pathlib import Path

import pytest
from rich.console import Console

from public_models import SMOLLM3, named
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


def printed(made, **options):
    print_report(Console(file=(text := io.StringIO()), width=200), RunVerdict(made), **options)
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
    assert text.splitlines()[-8:] == [
        "Verdict for m",
        "  engine            result  tokens     chat       stopping  tools      reasoning  whose fault",
        "  model files       fail                                                          the model's files",
        "  transformers 1.0  fail    not tried  not tried  broken    not tried  not tried  the model's files",
        "  ExLlamaV2 1.0     fail    not tried  not tried  broken    not tried  not tried  the model's files",
        "No engine was given the model's weights or architecture, so a pass does not show that it can run them.",
        "failed: 1 failure in 4 checks, 1 more skipped; 0 s, standard profile, seed 0",
        "first: replies never end. To fix that, set it to 2",
    ]


def test_a_cause_in_two_files_shows_once_at_its_worst_grade():
    def in_file(name, status):
        return finding("role-differs", status, f"{name} has 2", place={"file": name}, values={"token": 2})

    text = printed(report(cell("m files a.b", in_file("a.json", "warn"), in_file("b.json", "fail"))))
    assert (text.count("[role-differs]"), "WARN" in text, "failed: 1 failure in" in text) == (1, False, True)
    assert ("a.json has 2" in text, "b.json has 2" in text) == (True, True)


def test_warnings_are_brief_and_the_rest_is_counted_unless_asked_for():
    warning = finding("a-warning", "warn", fix="a long fix " * 40)
    made = report(cell("m hf a.b", warning, finding("a-note", "note"), finding("accepted", "known", grade="fail")))
    heading, fix, rest = printed(made).splitlines()[:3]
    assert (heading, len(fix) <= 160) == ("WARN  the summary of a-warning  [a-warning]", True)
    assert rest == "1 accepted finding and 1 note not shown: add -v"
    assert printed(made, verbose=True).count("  cause  ") == 3


@pytest.mark.slow
def test_smollm3_fits_on_a_screen_and_its_commands_run(tmp_path):
    run = tokparity("check", *named(SMOLLM3), "--profile", "quick", cwd=tmp_path)
    lines = run.out.splitlines()
    assert (len(lines) <= 40, [line for line in lines if len(line) > 160]) == (True, []), run.out
    assert re.search(r'^    prompt  "(<\|im_start\|>|user)', run.out, re.MULTILINE)
    command = re.search(r"rerun  tokparity (.*conversations.*)", run.out)[1]
    assert "Question 1 here." in tokparity(*shlex.split(command), "--backend", "tokenizers", cwd=tmp_path).out
    (mine := tmp_path / "reports/conversations/0123456789.json").write_text("{}")
    tokparity("check", *named(SMOLLM3), "-k", "loading.files", cwd=tmp_path)
    assert list(mine.parent.iterdir()) == [mine]


def test_models_and_ggufs_that_share_a_cause_share_its_lines():
    def of(name, stored):
        words = {"cause": f"{name}: pre is {stored}", "place": {"file": name}, "values": {"stored": stored}}
        return cell(f"{name} gguf parity.text", finding("gguf-pre-wrong", "warn", **words))

    made = report(of("a.gguf", "x"), of("bé.gguf", "x"), of("c.gguf", "y"), cell("d.gguf gguf parity.text"))
    models = {name: info.model_copy(update={"gguf": f"quants/{name}"}) for name, info in made.models.items()}
    text = printed(made.model_copy(update={"models": models}), verbose=True)
    assert (text.count("[gguf-pre-wrong]"), "where  a.gguf, bé.gguf in llama.cpp" in text) == (2, True)
    assert "  c.gguf   warn\n  d.gguf   pass\n" in text
    assert "passed: 2 warnings in 4 checks" in text


def test_an_engine_does_not_plainly_pass_on_files_that_fail():
    text = printed(report(cell("m files chat.content", finding("part-dropped")), cell("m hf chat.ids")))
    assert re.search(r"transformers 1.0 +fail +not tried +broken", text)


def test_no_engine_is_shown_by_an_id_that_is_not_its_name():
    unnamed = [name for name, kind in kinds().items() if kind.title not in kind.column_title]
    assert unnamed == ["gguf-native", "hf-gguf"]
    assert all("GGUF" in kinds()[name].column_title for name in unnamed)


@pytest.mark.slow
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
    judged = Report.judged(RunVerdict(whole))
    pages = [card, judged._repr_html_(), *((tmp_path / name).read_text() for name in ("report.md", "index.html"))]
    for text in (str(judged), *pages):
        assert ("not tried" in text, "does not show that it can run them" in text) == (True, True)
        assert "and not that the model writes it" in text
