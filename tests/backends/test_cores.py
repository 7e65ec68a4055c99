"""Sharing the cores between jobs."""

import os
from unittest import mock

import psutil
import pytest

from tokparity.backends.process import Worker
from tokparity.backends.registry import kinds

pytestmark = pytest.mark.slow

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
