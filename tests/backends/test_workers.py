import json
import os
import re
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from misbehaving import KINDS
from releases import byte_level
from reports import cell, save
from running import FAST, descendants, survivors, survivors_of_a_kill, tokparity, write_models
from tokparity.backends.backend import LoadError, load, staged
from tokparity.backends.memory import MAX_MEMORY, limit_memory
from tokparity.backends.process import EngineError
from tokparity.backends.registry import Column, kinds
from tokparity.backends.workspace import Workspace
from tokparity.checks.parity import id_differences
from tokparity.core.errors import TokparityError
from tokparity.inputs.packing import Inputs

pytestmark = pytest.mark.slow

FAKE = Column("fake", KINDS["fake"])


@pytest.fixture
def fake(open_model):
    model = open_model(byte_level())
    return model, load(FAKE, model.release, model.workspace)


@pytest.mark.parametrize(
    ("word", "how", "detail"),
    [
        ("ABORT", "crashed", "SIGABRT (assertion failed)"),
        ("SEGFAULT", "crashed", "SIGSEGV"),
        ("RAISE", "raised", "ValueError: bad text"),
    ],
)
def test_a_death_names_its_input_and_the_worker_comes_back(fake, word, how, detail):
    model, backend = fake
    with pytest.raises(EngineError) as raised:
        backend.encode(["fine", f"a {word}", "also fine"])
    assert (raised.value.how, raised.value.detail, raised.value.input) == (how, detail, f"a {word}")
    assert backend.encode(["the river"]) == model.reference.encode(["the river"])


@pytest.mark.parametrize("word", ["ABORT", "RAISE", "SILENT", "HANG"])
def test_a_fault_in_work_done_ahead_is_not_that_of_the_next_call(fake, word, monkeypatch):
    model, backend = fake
    monkeypatch.setenv("TOKPARITY_TIMEOUT", "2")
    monkeypatch.setattr("tokparity.backends.backend.share_of_cores", lambda: 2)
    backend.expect([*(f"{number} rivers " * 20 for number in range(500)), word], [(5,)], decodes_texts=True)
    texts = [f"{number} rivers " * 20 for number in range(300)]
    assert [backend.encode([text])[0] for text in texts] == model.reference.encode(texts)
    assert backend.decode([(5,), (6,), (5,)]) == model.reference.decode([(5,), (6,), (5,)])
    with pytest.raises(EngineError) as raised:
        backend.encode([word])
    assert raised.value.input == word


@pytest.mark.parametrize(("word", "how"), [("ABORT", "crashed"), ("RAISE", "raised"), ("HANG", "hung")])
def test_a_fault_in_loading_ahead_is_only_that_of_its_own_model(fake, open_model, word, how, monkeypatch):
    model, healthy = fake
    monkeypatch.setenv("TOKPARITY_TIMEOUT", "2")
    (release := byte_level()).append(f"<|{word}|>")
    broken = staged(FAKE, open_model(release).release, model.workspace)
    broken.load_ahead()
    assert healthy.encode(["the river"]) == model.reference.encode(["the river"])
    with pytest.raises(LoadError) as raised:
        broken.loaded()
    assert raised.value.error.how == how


def test_a_model_that_was_loaded_ahead_in_vain_is_freed(fake):
    model, healthy = fake
    process = model.workspace.workers.of(FAKE).start()
    with Workspace(model.workspace.workers) as workspace:
        staged(FAKE, model.release, workspace).load_ahead()
    assert process.poll() is not None
    assert healthy.encode(["the river"]) == model.reference.encode(["the river"])


def test_too_few_answers_are_not_a_pass(fake):
    with pytest.raises(EngineError, match="0 answers to 2 inputs"):
        fake[1].encode(["SILENT", "more"])


def test_a_crash_is_a_finding_and_the_search_goes_on(fake):
    inputs = Inputs(["fine", "left\nright"])
    inputs.add_words(["one", "SEGFAULT", "two"])
    found = {finding.code: finding for finding in id_differences(*fake, inputs)}
    assert {code: finding.examples[0].text for code, finding in found.items()} == {
        "engine-crashes": "SEGFAULT",
        "unexplained": "left\nright",
    }
    assert found["engine-crashes"].grade == "fail"


def test_a_crash_on_rare_text_warns_unless_the_search_must_give_up(fake):
    assert [item.grade for item in id_differences(*fake, Inputs(["RAISE\x01"]))] == ["warn"]
    many = Inputs([f"RAISE\x01{number}" for number in range(30)])
    assert [item.grade for item in id_differences(*fake, many)] == ["fail"]


def test_a_difference_that_only_a_pack_has_is_a_real_input(fake):
    inputs = Inputs()
    inputs.add_words(["up", "left", "right", "down"])
    (finding,) = id_differences(*fake, inputs)
    assert finding.examples[0].text == "left\nright"


@pytest.mark.parametrize(
    ("ending", "jobs"),
    [(signal.SIGINT, "2"), (signal.SIGTERM, "1"), (signal.SIGTERM, "2"), (signal.SIGHUP, "2"), (signal.SIGKILL, "2")],
)
def test_no_worker_outlives_the_run(tmp_path, ending, jobs):
    entry = byte_level().write(tmp_path / "m")
    write_models(tmp_path, [entry | {"name": f"m{number}"} for number in range(40)])
    last_good = save(tmp_path / "reports/report.json", cell("m hf parity.text")).read_text()
    command = [sys.executable, "-m", "tokparity", "check", *FAST, "-k", "chat.ids", "--no-cache", "--jobs", jobs]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    # The run would inherit an ignored SIGINT from a job in the background, and an ignored SIGHUP from nohup.
    if ending != signal.SIGKILL:
        options["preexec_fn"] = lambda: signal.signal(ending, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True, **options) as run:
        while "(3/40)" not in (line := run.stderr.readline()):
            assert line
        children = descendants(process := psutil.Process(run.pid))
        assert descendants(process, given=kinds()["gguf"].target)
        os.killpg(run.pid, ending)
        output = "".join(run.communicate(timeout=60))
    assert survivors(children) == []
    assert (tmp_path / "reports/report.last-complete.json").read_text() == last_good
    assert tokparity("gate", "reports", "--baseline", "baseline.json", "--update", cwd=tmp_path).code == 2
    if ending != signal.SIGKILL:
        assert run.returncode == 2
        assert "Traceback" not in output
        assert json.loads((tmp_path / "reports" / "report.json").read_text())["complete"] is False


def test_closing_the_terminal_ends_the_run_with_a_report(tmp_path):
    entry = byte_level().write(tmp_path / "m")
    write_models(tmp_path, [entry | {"name": f"m{number}"} for number in range(40)])
    screen, terminal = os.openpty()

    def take_the_terminal():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        os.login_tty(terminal)

    command = [sys.executable, "-m", "tokparity", "check", *FAST, "-k", "chat.ids", "--no-cache"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, preexec_fn=take_the_terminal) as run:
        os.close(terminal)
        while not re.search(rb"m([3-9]|\d\d): ", os.read(screen, 4096)):
            pass
        os.close(screen)
    assert (run.returncode, json.loads((tmp_path / "reports/report.json").read_text())["complete"]) == (2, False)


def test_an_engine_that_hangs_with_the_gil_does_not_outlive_a_kill(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import ctypes, subprocess\n"
        "subprocess.Popen(['sh', '-c', 'sleep 0.2; exec sleep 61'])\n"
        "ctypes.PyDLL(None).sleep(60)\n"
    )
    starter = "from tokparity.backends.process import Worker; worker = Worker('stuck:Engine'); worker.start().wait()"
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    assert survivors_of_a_kill([sys.executable, "-c", starter], once="61", env=environment) == []


@pytest.mark.parametrize("mapped", [0, 393 * 2**30 + 12345], ids=["linux", "macos"])
def test_the_limit_on_memory_is_beyond_what_the_system_maps(monkeypatch, mapped):
    taken = []

    def setrlimit(_, limits):
        if limits[0] < mapped:
            raise ValueError("current limit exceeds maximum limit")
        taken.append(limits[0])

    monkeypatch.setattr(resource, "setrlimit", setrlimit)
    limit_memory()
    assert MAX_MEMORY <= taken[-1] - mapped < MAX_MEMORY * 1.2


def test_a_mistake_in_our_own_code_is_an_error_and_no_finding(fake):
    _, backend = fake
    with pytest.raises(TokparityError, match=r"does not work with fake .*\(TypeError.*No model is at fault"):
        backend._call("encode", ["a"], False, "one too many")
    assert backend.encode(["the river"])
