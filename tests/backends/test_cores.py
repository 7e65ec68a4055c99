"""Sharing the cores between jobs."""

import os
from unittest import mock

import psutil
import pytest

from releases import byte_level, split_first
from running import FAST, check, write_models
from tokparity.backends import memory
from tokparity.backends.process import Worker
from tokparity.backends.protocol import send
from tokparity.backends.registry import kinds

pytestmark = pytest.mark.slow

THREADS = ("RAYON_NUM_THREADS", "TOKENIZERS_PARALLELISM")


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(memory, "CPU_QUOTA", tmp_path / "cpu.max")
    for name in (*THREADS, "PYTEST_XDIST_WORKER_COUNT"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ["8", None]),
        ({"PYTEST_XDIST_WORKER_COUNT": "3"}, ["2", None]),
        ({"PYTEST_XDIST_WORKER_COUNT": "16"}, [None, "false"]),
        ({"RAYON_NUM_THREADS": "5"}, ["5", None]),
    ],
)
def test_an_engine_has_the_threads_of_its_job(variables, expected):
    worker = Worker(kinds()["tokenizers"].target)
    with mock.patch.dict(os.environ, variables):
        process = worker.start()
    try:
        process.stdout.peek()  # until it runs, its variables cannot be read
        assert list(map(psutil.Process(process.pid).environ().get, THREADS)) == expected
    finally:
        worker.stop()


@pytest.mark.parametrize(("quota", "expected"), [("max 100000", 8), ("250000 100000", 3), ("900000 100000", 8)])
def test_a_containers_quota_counts(quota, expected):
    memory.CPU_QUOTA.write_text(quota + "\n")
    assert memory.share_of_cores() == expected


def test_working_ahead_changes_no_result(tmp_path, monkeypatch):
    split_first(release := byte_level(), String="e")
    write_models(tmp_path, [release.write(tmp_path / "m")])
    monkeypatch.setattr("tokparity.plugin.cells._MIN_TOKENS_TO_WORK_AHEAD", 0)
    monkeypatch.setattr("tokparity.backends.backend._MIN_EXPECTED", 1)
    runs, done_ahead = [], []
    for cores in (2, 1):
        for module in ("backends.backend", "plugin.cells"):
            monkeypatch.setattr(f"tokparity.{module}.share_of_cores", lambda cores=cores: cores)
        with mock.patch("tokparity.backends.process.send", side_effect=send) as spy:
            selected = "loading or parity or roundtrip or eos"
            runs.append(check(tmp_path, *FAST, "--backend", "hf", "--no-cache", "-k", selected))
        calls = [call.args[1] for call in spy.call_args_list]
        done_ahead.append({arguments[0] for _, method, arguments in calls if method == "ahead"})
        assert any(method == "expect" for _, method, _ in calls) == (cores == 2)
    assert done_ahead == [{"load", "prepare_to_generate"}, set()]
    assert runs[0].cell("m", "gguf", "parity.text")["status"] == "fail"
    assert runs[0].outcomes() == runs[1].outcomes()
