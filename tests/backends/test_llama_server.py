"""llama-server as a column: its own tokenizer, loop and process."""

import shutil
import sys

import pytest

import engines
from releases import EOS, byte_level, sentence_piece
from running import check, survivors_of_a_kill, write_models
from tokparity.backends.runtimes import find_program
from tokparity.cache import keys

pytestmark = pytest.mark.slow

QUICK = ("--backend", "llama-server", "--profile", "quick")


@pytest.fixture(scope="module", autouse=True)
def installed():
    engines.require("llama-server")


def with_settings(folder):
    (folder / "llama.cpp").mkdir()
    (folder / "llama.cpp/config.ini").write_text("[*]\nchat-template = chatml\n")
    return str(folder)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    releases = {name: byte_level() for name in ("healthy", "endless", "unsplit", "unparsed")} | {
        "pieces": sentence_piece()
    }
    releases["endless"].gguf["tokenizer.ggml.eos_token_id"] = releases["endless"].id(EOS)
    releases["unsplit"].gguf["tokenizer.ggml.pre"] = "gpt-2"
    releases["unparsed"].gguf["tokenizer.chat_template"] += "{% if %}"
    write_models(folder, [release.write(folder / name) for name, release in releases.items()])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLAMA_API_KEY", "for the user's own server")
        patch.setenv("XDG_CONFIG_HOME", with_settings(folder))
        return check(folder, *QUICK, "-k", "llama-server")


@pytest.mark.parametrize("model", ["healthy", "pieces"])
def test_a_healthy_model_gets_every_suite(run, model):
    assert run.alarms(model) == {}
    passed = {cell["check"] for cell in run.cells(model) if cell["status"] == "pass"}
    assert passed >= {"parity.text", "parity.decode", "chat.ids", "eos.declared", "eos.generation", "eos.streaming"}
    assert "commit " in run.report["backends"]["llama-server"]["version"]


def test_its_own_loop_runs_on(run):
    (finding,) = run.findings("endless", "llama-server", "eos.generation")
    assert (finding["code"], finding["proved"]) == ("reply-runs-on", True)


def test_a_difference_has_the_cause_that_it_has_in_the_library(run):
    (finding,) = run.findings("unsplit", "llama-server", "parity.text")
    assert finding["place"]["field"] == "tokenizer.ggml.pre"


def test_a_failure_to_start_has_the_reason_from_the_log(run):
    (finding,) = run.findings("unparsed", "llama-server", "loading.engine")
    assert "says: the server did not start" in finding["cause"]
    assert "Unexpected token: %}" in finding["cause"]


def test_it_runs_when_named_or_with_all(tmp_path):
    write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    selection = ("-k", "loading.files or (llama-server and loading.engine)")
    usual = check(tmp_path, *selection)
    assert usual.cells("m", "llama-server") == []
    assert check(tmp_path, "--backend", "all", *selection).cell("m", "llama-server")["status"] == "pass"


def test_models_yaml_names_another_build(tmp_path):
    real = find_program("llama-server")
    (tmp_path / "mine").write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo version: mine || exec {real} "$@"\n')
    (tmp_path / "mine").chmod(0o755)
    columns = {name: {"kind": "llama-server", "program": f"./{name}"} for name in ("mine", "gone")}
    write_models(tmp_path, [byte_level().write(tmp_path / "m") | {"backends": ["mine", "gone"]}], backends=columns)
    run = check(tmp_path, "-k", "loading.engine")
    assert [run.cell("m", name)["status"] for name in columns] == ["pass", "skipped"]
    assert run.report["backends"]["mine"]["version"] == "mine"


def test_settings_that_cannot_be_hidden_from_it_give_no_result(tmp_path):
    """The wrapper stands for /etc/llama.cpp/config.ini, which a test may not write."""
    command = f'XDG_CONFIG_HOME={with_settings(tmp_path)} exec {find_program("llama-server")} "$@"'
    (tmp_path / "mine").write_text(f"#!/bin/sh\n{command}\n")
    (tmp_path / "mine").chmod(0o755)
    entry = byte_level().write(tmp_path / "m") | {"backends": ["mine"]}
    write_models(tmp_path, [entry], backends={"mine": {"kind": "llama-server", "program": "./mine"}})
    cell = check(tmp_path, "-k", "chat.ids").cell("m", "mine")
    assert (cell["status"], "config.ini, which could change its results" in cell["reason"]) == ("skipped", True)


def test_its_results_are_cached_until_its_program_or_a_library_changes(tmp_path):
    shutil.copy(find_program("llama-server"), tmp_path / "mine")
    (tmp_path / "script").write_text(f'#!/bin/sh\nexec {tmp_path / "mine"} "$@"\n')
    (tmp_path / "script").chmod(0o755)
    entry = byte_level().write(tmp_path / "m") | {"backends": ["mine"]}

    def is_cached(program):
        keys._program_digest.cache_clear()  # as in a new process
        write_models(tmp_path, [entry], backends={"mine": {"kind": "llama-server", "program": program}})
        cell = check(tmp_path, "-k", "chat.ids").cell("m", "mine")
        assert cell["status"] == "pass"
        return cell["cached"]

    assert [is_cached("./mine") for _ in range(2)] == [False, True]
    (tmp_path / "libllama-more.so").write_bytes(b"rebuilt")
    assert [is_cached("./mine") for _ in range(2)] == [False, True]
    with (tmp_path / "mine").open("ab") as program:
        program.write(b"rebuilt")
    assert not is_cached("./mine")
    assert [is_cached("./script") for _ in range(2)] == [False, False]
    (tmp_path / "launched").symlink_to("mine")
    assert [is_cached("./launched") for _ in range(2)] == [False, False]


def test_it_does_not_outlive_a_kill(tmp_path):
    entry = byte_level().write(tmp_path / "m")
    write_models(tmp_path, [entry | {"name": f"m{number}"} for number in range(50)])
    command = [sys.executable, "-m", "tokparity", "check", *QUICK, "--no-cache"]
    assert survivors_of_a_kill(command, once="127.0.0.1", cwd=tmp_path) == []
