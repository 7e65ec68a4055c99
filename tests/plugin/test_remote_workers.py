"""The suites through xdist's socket gateways, on the loopback interface."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from releases import byte_level, sentence_piece
from running import FAST, ROOT, Run, check, write_models

pytestmark = pytest.mark.slow


def test_remote_workers_give_the_results_of_a_local_run(tmp_path):
    faulty = byte_level()
    faulty.gguf["tokenizer.ggml.pre"] = "qwen2"
    models = write_models(tmp_path, [faulty.write(tmp_path / "faulty"), sentence_piece().write(tmp_path / "healthy")])
    options = [f"--models={models}", *FAST, "--seed=4", "--no-cache"]
    serve = [sys.executable, "-u", "-m", "execnet.script.socketserver", "127.0.0.1:0"]
    clones = [tmp_path / name for name in ("east", "west")]
    for clone in clones:  # xdist copies pytest into each
        shutil.copytree(ROOT / "suites", clone / "suites")
        for name in ("conftest.py", "pyproject.toml"):
            shutil.copy(ROOT / name, clone)
    servers = [subprocess.Popen(serve, cwd=clone, stdout=subprocess.PIPE, text=True) for clone in clones]
    try:
        ports = [
            next(filter(None, (re.search(r"0\.1', (\d+)", line) for line in server.stdout)))[1] for server in servers
        ]
        gateways = [f"--tx=socket=127.0.0.1:{port}//chdir={clone}" for port, clone in zip(ports, clones, strict=True)]
        command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", "--dist=load", *gateways]
        done = subprocess.run(
            [*command, *options, f"--out={tmp_path / 'remote'}"], cwd=ROOT, capture_output=True, text=True
        )
    finally:
        for server in servers:
            server.kill()
    assert done.returncode == 1, done.stdout + done.stderr
    assert len(set(re.findall(r"\[(gw\d)\] .* PASSED .*\[(\w+)/", done.stdout))) == 2
    remote, local = Run(1, "", "", json.loads((tmp_path / "remote/report.json").read_text())), check(tmp_path, *options)
    assert remote.outcomes() == local.outcomes()
    assert [remote.report[key] for key in ("backends", "models")] == [
        local.report[key] for key in ("backends", "models")
    ]
