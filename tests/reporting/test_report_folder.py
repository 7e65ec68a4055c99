"""`--out` loses only what tokparity wrote there, and never keeps a report that could pass for a later run's."""

import subprocess
import sys

import pytest

import tokparity as library
from releases import byte_level
from reports import cell, finding, publish, save
from running import tokparity, write_models

ONE_CELL = ("--backend", "files", "-k", "loading.files")
THEIRS = {
    "report.json": '{"complete": true, "accuracy": 0.9}',
    "report.last-complete.json": "{}",
    "report.md": "# My results\n",
    "junit.xml": '<testsuites name="pytest tests"/>',
    "index.html": "<h1>My page about tokparity</h1>",
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "tokparity.plugin", *ONE_CELL, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    (tmp_path / "reports").mkdir()
    return tmp_path


@pytest.mark.parametrize("name", THEIRS)
def test_a_file_of_another_program_is_never_touched(project, name):
    (project / "reports" / name).write_text(THEIRS[name])
    part = save(project / "part/report.json", cell("m hf a.b"))
    for arguments in (["check", *ONE_CELL], ["check", "--only", "nobody"], ["merge", part, "--out", "reports"]):
        run = tokparity(*arguments, cwd=project)
        assert (run.code, f"{name} is not from tokparity" in run.err) == (2, True)
    assert tokparity("check", "--profile", "fast", cwd=project).code == 2
    with pytest.raises(library.TokparityError, match="is not from tokparity"):
        library.check(project / "m", out=project / "reports")
    assert contents(project / "reports") == {name: THEIRS[name].encode()}


@pytest.mark.slow
def test_pytest_refuses_such_a_folder_too(project):
    (project / "reports/junit.xml").write_text(THEIRS["junit.xml"])
    done = run_pytest(project)
    assert (done.returncode, "junit.xml is not from tokparity" in done.stderr) == (4, True)
    assert list(contents(project / "reports")) == ["junit.xml"]


def test_a_site_is_no_folder_for_reports(project):
    before = contents(site := publish(project, save(project / "1.json", cell("m hf a.b"))))
    assert (tokparity("check", "--out", site, cwd=project).code, contents(site)) == (2, before)


@pytest.mark.parametrize(
    "mistake", [["--profile", "fast"], ["--no-such-option"], ["--jobs", "0"], ["--seed"], ["--only", "nobody"]]
)
@pytest.mark.parametrize("out", [[], ["--out", "other"], ["--out=other"]])
def test_a_usage_error_leaves_nothing_to_gate_on(tmp_path, mistake, out):
    report = save(tmp_path / ("other" if out else "reports") / "report.json", cell("m hf a.b"))
    assert tokparity("gate", report, "--baseline", tmp_path / "baseline.json", "--update").code == 0
    assert tokparity("check", *out, *mistake, cwd=tmp_path).code == 2
    gate = tokparity("gate", report, "--baseline", tmp_path / "baseline.json")
    assert (gate.code, "did not finish" in gate.err) == (2, True)


@pytest.mark.slow
def test_nor_does_one_under_pytest_or_a_merge_that_is_refused(project):
    report = save(project / "reports/report.json", cell("m hf a.b"))
    assert (run_pytest(project, "--profile", "fast").returncode, report.exists()) == (2, False)
    save(report, cell("m hf a.b"))
    parts = [save(project / "1.json", cell("m hf a.b")), save(project / "2.json", cell("m hf a.b", finding()))]
    assert (tokparity("merge", report, parts[1], "--out", report.parent).code, report.exists()) == (2, True)
    assert (tokparity("merge", *parts, "--out", report.parent).code, report.exists()) == (2, False)
