"""An adapter is tried on a healthy sample before it may judge a model."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import engines
from agent import JSON_CALL, agent
from bigrams import with_weights
from releases import byte_level
from running import WORKERS, check, tokparity, write_models
from tokparity.backends import registry, self_test
from tokparity.backends.registry import Column, kinds
from tokparity.backends.workspace import Workers
from tokparity.cli import inspecting

pytestmark = pytest.mark.slow


@pytest.fixture
def broken(monkeypatch):
    """Puts one of broken_adapters.py in the place of a backend's adapter."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
    # Ours are asked for a tool call, and another package's are not.
    monkeypatch.setattr(registry.Kind, "is_built_in", True)

    def put_in(name, adapter, field="target"):
        engines.require(name)
        monkeypatch.setitem(kinds(), name, replace(kinds()[name], **{field: f"broken_adapters:{adapter}"}))

    return put_in


@pytest.mark.parametrize(
    ("name", "adapter", "checks", "subject"),
    [
        ("gguf-native", "ShiftsIds", "parity.text", "loading and tokenizing"),
        ("gguf-native", "RefusesEverything", "loading.engine", "loading and tokenizing"),
        ("gguf-native", "NeverWraps", "special.wrapping", "adding BOS"),
        ("gguf", "ReadsNoStops", "eos.declared", "loading and tokenizing"),
        ("gguf", "CutsChats", "chat.ids", "encoding a chat"),
        ("gguf", "LosesTheStopToken", "eos.generation", "generating"),
        ("minijinja", "OpensNoReply", "chat.rendering", "rendering a chat"),
        ("llama-server", "MissesCalls", "reply.call", "answering a chat"),
        ("hf", "BuildsNothing", "usage.call", "building a toy model"),
    ],
)
def test_a_broken_adapter_gives_an_error_and_no_finding(tmp_path, broken, name, adapter, checks, subject):
    broken(name, adapter)
    write_models(tmp_path, [agent(call=JSON_CALL).write(tmp_path / "m")])
    run = check(tmp_path, "--backend", name, "--profile", "quick", "-k", checks)
    cell = run.cell("m", name, checks)
    assert (run.code, run.findings(), cell["status"]) == (2, [], "error")
    assert f"it fails at {subject} on a release that is known to be healthy" in cell["reason"]
    assert f"Use {kinds()[name].title} {kinds()[name].supported}, or update tokparity" in cell["reason"]


def test_so_does_a_broken_runner_of_weights(tmp_path, broken):
    broken("hf", "NeverSeesAStop", "weights_target")
    write_models(tmp_path, [with_weights().write(tmp_path / "m")])
    run = check(tmp_path, "--backend", "hf", "--weights", "-k", "weights.stop")
    assert (run.code, run.findings(), "it fails at running weights" in run.out) == (2, [], True)


def test_what_the_adapter_still_does_rightly_is_still_checked(tmp_path, broken):
    broken("gguf", "CutsChats")
    write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    run = check(tmp_path, "--backend", "gguf", "--profile", "quick", "-k", "chat.ids or parity.text")
    assert [run.cell("m", "gguf", name)["status"] for name in ("parity.text", "chat.ids")] == ["pass", "error"]


def test_a_broken_adapter_has_no_vote_on_a_real_difference(tmp_path, broken):
    broken("gguf-native", "ShiftsIds")
    release = byte_level()
    release.gguf["tokenizer.ggml.pre"] = "gpt-2"
    write_models(tmp_path, [release.write(tmp_path / "m")])
    run = check(tmp_path, "--backend", "gguf", "--backend", "gguf-native", "--profile", "quick", "-k", "parity.text")
    assert run.alarms() == {"gguf-pre-wrong": "fail"}
    assert not any(cell["cached"] for cell in check(tmp_path, "--backend", "gguf", "-k", "parity.text").cells())


def test_a_pass_is_kept_until_the_version_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKPARITY_CACHE", str(tmp_path))
    column = Column("tokenizers", kinds()["tokenizers"])

    def starts_the_engine():
        workers = Workers()
        try:
            self_test.require_working(workers, column)
            return bool(workers._workers)
        finally:
            workers.stop()

    assert [starts_the_engine(), starts_the_engine()] == [True, False]
    monkeypatch.setattr(Column, "version", "99")
    assert starts_the_engine()


@pytest.mark.parametrize("name", [name for name in kinds() if name not in ("vllm", "sglang")])
def test_every_adapter_passes(name):
    """Those two take long to import, so their own tests do this."""
    engines.require(name)
    results = self_test.outcomes(WORKERS, Column(name, kinds()[name]))
    if name == "exllamav2":
        del results["generating"]  # it needs a GPU
    assert results and not any(results.values()), results


def test_the_command_shows_each_result(broken, monkeypatch):
    broken("gguf-native", "NeverWraps")
    monkeypatch.setattr(inspecting, "kinds", lambda: {name: kinds()[name] for name in ("tokenizers", "gguf-native")})
    run = tokparity("backends")
    rows = {line.split()[0]: line for line in run.out.splitlines()}
    assert ("passed" in rows["tokenizers"], "failed" in rows["gguf-native"]) == (True, True)
    assert (run.code, "it fails at adding BOS" in run.out) == (1, True)


def passes_everything(column):
    workers = Workers()
    try:
        results = self_test.outcomes(workers, column)
    finally:
        workers.stop()
    assert results["answering a chat"] is None
    assert not any(error for error in results.values() if "needs a GPU" not in str(error)), results


def test_the_release_of_vllm_before_the_newest_is_supported(tmp_path):
    engines.require("vllm")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", tmp_path / "bin/python", "install"]
    subprocess.run([*pip, "--no-deps", "--no-compile", "vllm==0.35.0", "transformers==5.25.1"], check=True)
    newest = Path(Column("vllm", kinds()["vllm"]).python).parent.parent
    (next(tmp_path.glob("lib/*/site-packages")) / "rest.pth").write_text(str(next(newest.glob("lib/*/site-packages"))))
    column = Column("older", kinds()["vllm"], str(tmp_path / "bin/python"))
    assert column.version == "0.35.0"
    passes_everything(column)


def test_conda_forges_llama_server_is_supported(tmp_path):
    if not (shutil.which("micromamba") or os.environ.get("CI")):
        pytest.skip("micromamba is not installed")
    build = "=cpu*" if sys.platform == "linux" else ""
    command = ["micromamba", "create", "--quiet", "--yes", "--prefix", tmp_path / "env", "-c", "conda-forge"]
    subprocess.run([*command, f"llama.cpp=9222{build}"], check=True)
    column = Column("older", kinds()["llama-server"], None, str(tmp_path / "env/bin/llama-server"))
    assert column.version == "commit 3c585b3"
    passes_everything(column)
