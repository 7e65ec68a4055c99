"""Follows a page of the manual as its reader would.

A `console` block has commands after `$ `, each followed by lines that it must print in that order. `...` stands for any
text. A block that follows "as `NAME`:" is saved under that name.
"""

import re
import subprocess
from dataclasses import dataclass

from public_models import GRANITE, SMOLLM2, SMOLLM3, named
from running import ROOT

_BLOCK = re.compile(r"(?:as `(?P<file>[^`]+)`:\n\n)?```(?P<language>\w+)\n(?P<text>.*?)```", re.DOTALL)


@dataclass
class Step:
    command: str
    code: int
    printed: str


def follow(page, folder, environment, port=8080):
    """Run the page's commands in the folder, assert that each prints what is shown, and return the steps."""
    steps = []
    for block in _BLOCK.finditer((ROOT / "docs" / page).read_text().replace(":8080", f":{port}")):
        if block["file"]:
            (folder / block["file"]).write_text(block["text"])
        elif block["language"] == "console":
            for example in re.split(r"^\$ ", block["text"], flags=re.MULTILINE)[1:]:
                command, *shown = example.splitlines()
                steps.append(run(command, folder, environment))
                assert_shown(shown, steps[-1])
    return steps


def run(command, folder, environment):
    for model in (SMOLLM2, SMOLLM3, GRANITE):
        command = re.sub(rf"\b((?:tokparity|hf) [\w-]+) {model['hf']}", rf"\1 {' '.join(named(model))}", command)
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, **output)
    return Step(command, done.returncode, done.stdout)


def assert_shown(shown, step):
    """Columns are as wide as the longest version, so a run of spaces counts as one."""
    remaining = (" ".join(line.split()) for line in step.printed.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        is_printed = line == "..." or any(re.fullmatch(pattern, printed) for printed in remaining)
        assert is_printed, f"`{step.command}` does not print this:\n{line}\nIt prints:\n{step.printed}"
