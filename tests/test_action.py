"""The GitHub action's shell steps and the pre-commit hook's command, run as their runners would."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import yaml

from releases import byte_level, write_gguf
from running import ROOT, tokparity, write_models

pytestmark = pytest.mark.slow

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
*_, INSTALL, CHECK = ACTION["runs"]["steps"]
# Stands in for Python and for the environment that it makes, and records how it is called.
PYTHON = f"""#!/bin/bash
echo "$LD_LIBRARY_PATH $*" >> calls
if [ "$2" = venv ]; then mkdir -p "$3/bin" && cp "$0" "$3/bin/python"; fi
if [ "$3" = tokparity.cli.needs ]; then exec {shlex.quote(sys.executable)} "$@"; fi
[ "$2" != -c ] || [ -z "$BROKEN_BUILD" ]
"""


def run_step(step, folder, inputs, **variables):
    """Outputs of earlier steps are in the file `outputs`."""
    (outputs := folder / "outputs").touch()
    context = {f"inputs.{name}": inputs.get(name, item["default"]) for name, item in ACTION["inputs"].items()}
    context |= {f"steps.install.outputs.{key}": value for key, value in re.findall("(.*?)=(.*)", outputs.read_text())}
    context["steps.python.outputs.python-path"] = str(folder / "tool/bin/python")
    own = {name: context.get(value.strip("${} "), "") for name, value in step["env"].items()}
    runner = {"RUNNER_TEMP": str(folder / "temp"), "GITHUB_ACTION_PATH": "action", "GITHUB_OUTPUT": str(outputs)}
    environment = os.environ | runner | {"GITHUB_STEP_SUMMARY": "summary.md"} | own | variables
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def install(folder, inputs, **variables):
    (python := folder / "tool/bin/python").parent.mkdir(parents=True)
    python.write_text(PYTHON)
    python.chmod(0o755)
    return run_step(INSTALL, folder, inputs, **variables)


def check(folder, inputs, **variables):
    if not (command := folder / "temp/tokparity/bin/tokparity").exists():
        command.parent.mkdir(parents=True, exist_ok=True)
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m tokparity "$@"\n')
        command.chmod(0o755)
    return run_step(CHECK, folder, inputs | {"profile": "quick"}, **variables)


def test_the_action_gates_a_model_repository(tmp_path):
    release = byte_level()
    release.gguf["tokenizer.ggml.pre"] = "qwen2"
    write_models(tmp_path, [release.write(tmp_path / "m") | {"backends": ["gguf"]}])
    assert check(tmp_path, {}).returncode == 1
    tokparity("gate", "reports", "--baseline", "my baseline.json", "--update", cwd=tmp_path)
    assert check(tmp_path, {"baseline": "my baseline.json"}).returncode == 0
    assert "no regression" in (tmp_path / "summary.md").read_text()
    assert check(tmp_path, {"baseline": "my baseline.json", "model": "./no such folder"}).returncode == 2


def test_the_action_leaves_the_users_own_files(tmp_path):
    byte_level().write(tmp_path / "m")
    (tmp_path / "docs").mkdir()
    for name in ("report.md", "gate.md"):
        (tmp_path / "docs" / name).write_text("mine")
    assert check(tmp_path, {"model": "m", "out": "docs"}).returncode == 2
    assert [path.read_text() for path in (tmp_path / "docs").iterdir()] == ["mine", "mine"]
    assert not (tmp_path / "summary.md").exists()


@pytest.mark.parametrize("inputs", [{"model": "m", "gguf": "m/model.gguf", "baseline": "b"}, {"model": "m/*.gguf"}])
def test_a_gguf_that_llama_cpp_did_not_check_fails_the_job(tmp_path, inputs):
    byte_level().write(tmp_path / "m")
    (tmp_path / "broken").mkdir()
    for engine in ("llama_cpp", "exllamav2", "torch", "transformers"):  # the last three only take time
        (tmp_path / f"broken/{engine}.py").write_text("raise ImportError('not here')")
    install(tmp_path, inputs)
    done = check(tmp_path, inputs, PYTHONPATH=f"{tmp_path / 'broken'}:{os.environ['PYTHONPATH']}")
    assert (done.returncode, "gguf is required" in done.stdout) == (2, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("inputs", "models", "extras"),
    [
        ({}, "", {"torch"}),
        ({"extras": ""}, "models: [{name: m, hf: .}]  # gguf: convert", set()),
        ({"gguf": "convert", "extras": "llama-cpp"}, "", {"torch", "llama-cpp"}),
        ({"gguf": "m.gguf", "extras": ""}, "", {"llama-cpp"}),
        ({"model": "hf://o/m/m.gguf"}, "", {"torch", "llama-cpp"}),
        ({"extras": ""}, "models: [{name: m, gguf: m.gguf}]", {"llama-cpp"}),
        ({"extras": ""}, "models:\n- name: m\n  hf: .\n  gguf:\n  - convert", {"torch", "llama-cpp"}),
        ({"model": "o/m", "extras": ""}, "models: [{name: m, gguf: m.gguf}]", set()),
        ({"model": "o/quants", "extras": ""}, "", {"llama-cpp"}),
        ({"model": "quants", "extras": ""}, "", {"llama-cpp"}),
        ({"model": "quants/*Q4*", "extras": ""}, "", {"llama-cpp"}),
        ({"extras": ""}, "models: [{name: m, hf: ./quants}]", {"llama-cpp"}),
        ({"extras": ""}, "models: [{name: m, hf: ./quants, backends: [gguf-native]}]", set()),
    ],
)
def test_the_action_installs_what_a_gguf_needs(tmp_path, hub, inputs, models, extras):
    if models:
        (tmp_path / "models.yaml").write_text(models)
    (tmp_path / "tokenizer_config.json").write_text("{}")
    (tmp_path / "quants").mkdir()
    hub.push({"Q4.gguf": write_gguf(tmp_path / "quants/Q4.gguf", byte_level().gguf).read_bytes()}, "o/quants")
    assert install(tmp_path, inputs, **hub.variables).returncode == 0
    calls = (tmp_path / "calls").read_text()
    assert set(re.findall(r"[\w-]+", " ".join(re.findall(r" action(\[.*\]|)\n", calls)))) == extras
    assert all(line.startswith(f"{tmp_path}/tool/lib") for line in calls.splitlines())


def test_the_action_stops_at_a_llama_cpp_that_does_not_load(tmp_path):
    (tmp_path / "models.yaml").write_text("models: [{name: m, gguf: m.gguf}]")
    assert install(tmp_path, {}, BROKEN_BUILD="1").returncode == 1


def test_the_hook_catches_a_commit_that_only_deletes_a_file(tmp_path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert hook["always_run"]  # pre-commit gives such a commit no file to match
    release = byte_level()
    release.gguf, release.config["eos_token_id"] = {}, 601
    release.write(folder := tmp_path / "m")
    arguments = [*shlex.split(hook["entry"])[1:], *hook["args"], "--backend", "hf", "-k", "eos.declared"]
    assert tokparity(*arguments, cwd=folder).code == 0
    (folder / "generation_config.json").unlink()
    assert tokparity(*arguments, cwd=folder).code == 1
