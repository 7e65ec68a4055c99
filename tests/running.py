"""Running the command, and reading its report."""

import importlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil
import yaml
from huggingface_hub import constants

from tokparity import cli
from tokparity.backends.workspace import Workers

ROOT = Path(__file__).parent.parent
FAST = ("--backend", "gguf", "--profile", "quick")  # no engine that imports torch
NO_CUDA = {"CUDA_VISIBLE_DEVICES": ""} if shutil.which("nvidia-smi") else {}
WORKERS = Workers()  # warm for the whole session


class Output(str):
    """A phrase is in it even if a wrapped line parts its words, since where lines wrap depends on temporary paths."""

    def __contains__(self, phrase):
        return super().__contains__(phrase) or phrase in re.sub(r"\n +", " ", self)


@dataclass
class Run:
    code: int
    out: str
    err: str
    report: dict | None = None
    folder: Path | None = None

    def __post_init__(self):
        self.out = Output(self.out)

    def cells(self, model=None, backend=None, check=None):
        wanted = {"model": model, "backend": backend, "check": check}
        return [cell for cell in self.report["results"] if all(v in (None, cell[k]) for k, v in wanted.items())]

    def cell(self, *place):
        (cell,) = self.cells(*place)
        return cell

    def outcomes(self):
        """The cells by place, without what differs from one run to the next."""
        return {
            (cell["model"], cell["backend"], cell["check"]): cell | {"seconds": 0, "cached": None}
            for cell in self.cells()
        }

    def findings(self, *place):
        return [finding for cell in self.cells(*place) for finding in cell["findings"]]

    def alarms(self, *place):
        """The worst status of each code that warns or fails."""
        loud = [finding for finding in self.findings(*place) if finding["status"] in ("warn", "fail")]
        return {item["code"]: item["status"] for item in sorted(loud, key=lambda item: item["status"] == "fail")}


@contextmanager
def _environment(variables):
    """The hub's client reads its variables into constants as it is imported."""
    try:
        with mock.patch.dict(os.environ, variables):
            importlib.reload(constants)
            yield
    finally:
        importlib.reload(constants)


def python_without(folder, *prefixes, adding=()):
    """An environment with our packages but those whose names start so. Linked, since installing takes a minute."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    python, (site,) = folder / "bin/python", folder.glob("lib/*/site-packages")
    if adding:
        pip = [sys.executable, "-m", "pip", "--quiet", "--python", python]
        subprocess.run([*pip, "install", "--no-deps", "--no-compile", *adding], check=True)
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith((*prefixes, "__pycache__")):
            (site / path.name).symlink_to(path)
    return python


def tokparity(*arguments, cwd=None, python=None, **variables):
    """In this process, unless a variable is given that Python or an engine reads only as it starts."""
    arguments = list(map(str, arguments))
    if not python and all(name.startswith(("TOKPARITY_", "PYTEST_", "HF_")) for name in variables):
        out, err = io.StringIO(), io.StringIO()
        with chdir(cwd or "."), _environment(variables), redirect_stdout(out), redirect_stderr(err):
            run = Run(cli.run(arguments, WORKERS), out.getvalue(), err.getvalue())
    else:
        command = [python or sys.executable, "-m", "tokparity", *arguments]
        done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, check=False)
        run = Run(done.returncode, done.stdout, done.stderr)
    assert "Traceback" not in run.out + run.err, run.out + run.err
    return run


def check(folder, *arguments, **variables):
    """With -v, so that the output has every finding."""
    report = folder / "reports" / "report.json"
    report.unlink(missing_ok=True)
    run = tokparity("check", "-v", *arguments, cwd=folder, **variables)
    run.report = json.loads(report.read_text()) if report.exists() else None
    return run


def write_models(folder, entries, **sections):
    (folder / "models.yaml").write_text(yaml.safe_dump({"models": entries, **sections}))
    return folder / "models.yaml"


def descendants(process=None, *, given=""):
    """The live ones, with this word in their command if one is given. Any may end while it is looked at."""

    def matches(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE and (not given or given in child.cmdline())

    return list(filter(matches, (process or psutil.Process()).children(recursive=True)))


def survivors_of_a_kill(command, once, **options):
    """Kills the command as soon as it has started a process with the word `once` in its command."""
    with psutil.Popen(command, **options) as process:
        while not descendants(process, given=once):
            assert process.poll() is None
            time.sleep(0.02)
        running = descendants(process)
        process.kill()
    return survivors(running)


def survivors(processes):
    """Those that still run after a while. A zombie has ended, however long its new parent takes to notice."""

    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 20
    while (processes := list(filter(runs, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return processes
