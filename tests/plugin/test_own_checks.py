"""The suites in a user's pytest, and a user's checks in our command."""

import subprocess
import sys

import pytest

from releases import byte_level
from running import check, write_models

LIGHT = ("--backend", "tokenizers", "--profile", "quick")
CHECKS = """
import pytest
from beside_own import MOST
from tokparity.plugin import check

@check("own.short")
def test_short(backend):
    count = len(backend.encode(["2048"])[0])
    assert count <= MOST

@check("own.failed")
def test_failed(model):
    pytest.fail("not <this> one")

@check("own.broken")
def test_broken(model):
    model.no_such_name

@check("own.holds")
def test_holds(model):
    assert model.name == "m"

def test_ordinary():
    raise SystemExit
"""


@pytest.fixture
def project(tmp_path):
    write_models(tmp_path, [byte_level().write(tmp_path / "m") | {"backends": ["tokenizers"]}])
    return tmp_path


def test_the_command_runs_own_checks_and_a_failed_assert_fails(project):
    (folder := project / "my checks").mkdir()
    (folder / "test_rules_of_own.py").write_text(CHECKS)
    (folder / "beside_own.py").write_text("MOST = 2")
    run = check(project, *LIGHT, "--checks", folder.name, "-k", "own. or loading.files or ordinary")
    assert {cell["check"]: cell["status"] for cell in run.cells()} == {
        "loading.files": "pass", "own.short": "fail", "own.failed": "fail", "own.broken": "error", "own.holds": "pass",
    }  # fmt: skip
    assert "FAIL  your check own.short fails: assert 4 <= 2  [assertion-failed]" in run.out
    assert 'test_rules_of_own.py: test_short has "assert count <= MOST"' in run.out
    assert "your check own.failed fails: not <this> one" in run.out
    assert "--checks 'my checks'" in run.findings("m", "tokenizers")[0]["reproduce"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("absent", None, "there is no file or folder absent.py"),
        ("empty", "def test_one(): pass", "there is no check in empty.py"),
        ("broken", "import no_such_module", "cannot be imported: ModuleNotFoundError"),
        ("taken", "from tokparity.plugin import check\n@check('loading.files')\ndef test_a(model): pass", "are both"),
    ],
)
def test_own_checks_that_cannot_run_are_no_pass(project, name, text, message):
    if text:
        (project / f"{name}.py").write_text(text)
    run = check(project, *LIGHT, "--checks", f"{name}.py", "-k", "loading.files")
    assert (run.code, message in run.err) == (2, True), run.err


@pytest.mark.slow
def test_one_line_in_a_test_file_runs_the_suites(project):
    (project / "tests").mkdir()
    (project / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--seed')")
    (project / "tests/test_tokenizer.py").write_text('pytest_plugins = ["tokparity.plugin.suites"]')
    (project / "tests/test_mine.py").write_text("def test_mine(): pass")
    command = [sys.executable, "-m", "pytest", "tests", "--seed=1", "-k", "mine or loading."]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert (done.returncode, "4 passed" in done.stdout, "Verdict for m" in done.stdout) == (0, True, True), done.stdout
