"""Running the real command, and reading its report."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

import yaml

FAST = ("--backend", "gguf", "--profile", "quick")  # no engine that imports torch


@dataclass
class Run:
    code: int
    out: str
    err: str
    report: dict | None = None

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


def tokparity(*arguments, cwd=None, **variables):
    command = [sys.executable, "-m", "tokparity", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    return Run(done.returncode, done.stdout, done.stderr)


def check(folder, *arguments, **variables):
    report = folder / "reports" / "report.json"
    report.unlink(missing_ok=True)
    run = tokparity("check", *arguments, cwd=folder, **variables)
    run.report = json.loads(report.read_text()) if report.exists() else None
    return run


def write_models(folder, entries, **sections):
    (folder / "models.yaml").write_text(yaml.safe_dump({"models": entries, **sections}))
    return folder / "models.yaml"
