"""Without llama-cpp-python, a llama-server on the PATH fills the gguf column."""

from pathlib import Path

import pytest

import engines
from mock_hub import Hub, serving
from releases import EOS, byte_level, sentence_piece
from running import check, python_without, tokparity, write_models
from tokparity.backends.runtimes import find_program

pytestmark = pytest.mark.slow

SOME = ("--profile", "quick", "-k", "loading. or parity.text or roundtrip.text or chat.ids or eos.")


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return python_without(tmp_path_factory.mktemp("env"), "llama_cpp", "torch", "exllamav2", "transformers")


@pytest.fixture(scope="module")
def server():
    engines.require("llama-server")
    return Path(find_program("llama-server"))


@pytest.fixture(scope="module")
def run(python, server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    releases = {name: byte_level() for name in ("healthy", "endless", "accepted", "remote")}
    releases["alone"] = sentence_piece()
    releases["alone"].files = {}
    releases["healthy"].use_template(releases["healthy"].gguf["tokenizer.chat_template"] + "{% with %}{% endwith %}")
    releases["endless"].gguf["tokenizer.ggml.eos_token_id"] = releases["endless"].id(EOS)
    releases["accepted"].gguf["tokenizer.ggml.pre"] = releases["remote"].gguf["tokenizer.ggml.pre"] = "gpt-2"
    releases["accepted"].entry["known"] = [{"backend": "gguf", "code": "gguf-pre-wrong", "reason": "meant"}]
    entries = {name: release.write(folder / name) for name, release in releases.items()}
    # A link, as /tmp and /var are on macOS.
    (folder / "temp").symlink_to(tmp_path_factory.mktemp("private"))
    with serving(Hub(folder)) as hub:
        hub.push({"m.gguf": Path(entries["remote"]["gguf"]).read_bytes()})
        entries["remote"]["gguf"] = "hf://o/m/m.gguf"
        write_models(folder, list(entries.values()))
        variables = hub.variables | {"PATH": str(server.parent), "TMPDIR": str(folder / "temp")}
        return check(folder, *SOME, python=python, **variables)


@pytest.mark.parametrize("model", ["healthy", "alone"])
def test_a_default_run_checks_a_healthy_gguf(run, model):
    assert run.alarms(model) == {}
    assert {cell["status"] for cell in run.cells(model, "gguf")} == {"pass"}


def test_the_report_says_which_ran(run):
    assert run.report["backends"]["gguf"]["build"] == "llama-server"
    assert "llama-server" in " ".join(run.report["models"]["alone"]["unchecked"][:2])
    assert not run.report["backends"]["gguf"].get("install")


def test_causes_are_named_and_known_holds(run):
    assert run.alarms("remote", "gguf", "parity.text") == {"gguf-pre-wrong": "fail"}
    assert run.cell("accepted", "gguf", "parity.text")["status"] == "known"
    (finding,) = run.findings("endless", "gguf", "eos.generation")
    assert (finding["code"], finding["proved"]) == ("reply-runs-on", True)


def test_it_meets_require_and_calls_nothing_stale_that_only_the_library_sees(python, server, tmp_path):
    known = [{"backend": "gguf", "code": "decoding-removes-spaces", "reason": "llama_detokenize does"}]
    write_models(tmp_path, [byte_level().write(tmp_path / "m") | {"known": known}])
    run = check(tmp_path, "--backend", "gguf", "--require", "gguf", python=python, PATH=str(server.parent))
    assert (run.code, run.report.get("stale", [])) == (0, []), run.out


def test_a_server_too_old_for_our_options_is_no_fault_of_the_gguf(python, server, tmp_path):
    (tmp_path / "llama-server").write_text(f'#!/bin/sh\nexec {server} "$@" --not-yet-known\n')
    (tmp_path / "llama-server").chmod(0o755)
    write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    run = check(tmp_path, "-k", "gguf and loading.engine", python=python, PATH=str(tmp_path))
    cell = run.cell("m", "gguf")
    assert (cell["status"], cell["reason"]) == ("skipped", "llama-server has no option --not-yet-known: update it")


def test_with_neither_the_hint_names_the_server_first(python, tmp_path):
    listed = tokparity("backends", python=python, PATH=str(tmp_path), COLUMNS="400").out
    (line,) = (line for line in listed.splitlines() if line.startswith("gguf "))
    assert line.index("missing") < line.index("Homebrew") < line.index("[llama-cpp] extra")
