"""Sharing the cores between jobs, and working ahead on those that are spare."""

import os
from unittest import mock

import psutil
import pytest

from releases import byte_level, split_first
from running import FAST, check, write_models
from tokparity.backends.backend import Backend
from tokparity.backends.process import Worker
from tokparity.backends.registry import kinds
from tokparity.plugin import ahead

THREADS = ("RAYON_NUM_THREADS", "TOKENIZERS_PARALLELISM")


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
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


def test_working_ahead_needs_a_spare_core_and_changes_no_result(tmp_path, monkeypatch):
    split_first(release := byte_level(), String="e")
    write_models(tmp_path, [release.write(tmp_path / "m")])
    monkeypatch.setattr(ahead, "_FEWEST_TOKENS", 0)
    runs, calls = [], []
    for jobs in ("4", "8"):
        monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", jobs)
        with mock.patch.object(Backend, "work_ahead", autospec=True, side_effect=Backend.work_ahead) as spy:
            runs.append(check(tmp_path, *FAST, "--no-cache", "-k", "loading or parity or roundtrip"))
        calls.append([call.args[0].name for call in spy.call_args_list])
    assert calls == [["gguf"], []]
    assert runs[0].cell("m", "gguf", "parity.text")["status"] == "fail"
    assert runs[0].outcomes() == runs[1].outcomes()
