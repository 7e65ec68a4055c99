"""An engine that is an HTTP server, added from one file outside the package: the example of the manual."""

import re
import socket
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import pytest

from releases import EOS, TEMPLATE, byte_level
from running import ROOT, check, descendants, survivors_of_a_kill, write_models
from tokparity.backends.backend import EngineError, LoadError
from tokparity.backends.registry import kinds
from tokparity.extension import Endpoint

pytestmark = pytest.mark.slow

EXAMPLE = re.search(r"```python\n(# acme_http.py.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[1]
QUICK = ("--backend", "acme-http", "--profile", "quick")


@pytest.fixture(scope="module")
def kind(tmp_path_factory):
    """Installed as a package would be, with `acme-serve` on the PATH."""
    site = tmp_path_factory.mktemp("site")
    (site / "acme_http.py").write_text(EXAMPLE)
    (info := site / "acme_http-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-http\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[tokparity.backends]\nacme-http = acme_http:KIND\n")
    (site / "acme-serve").write_text(f"#!{sys.executable}\n{(ROOT / 'tests/backends/acme_serve.py').read_text()}")
    (site / "acme-serve").chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("PATH", "PYTHONPATH"):
            patch.setenv(variable, str(site), prepend=":")
        patch.syspath_prepend(site)
        kinds.cache_clear()
        yield kinds()["acme-http"]
    kinds.cache_clear()


@pytest.fixture(scope="module")
def run(kind, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    releases = {name: byte_level() for name in ("healthy", "endless", "stale")}
    releases["endless"].generation_config["eos_token_id"] = releases["endless"].id(EOS)
    # The server reads tokenizer_config.json's template and never applies a normalizer.
    releases["stale"].files["chat_template.jinja"] = TEMPLATE.replace("<|open|>{{", "<|open|> {{")
    releases["stale"].tokenizer["normalizer"] = {"type": "Replace", "pattern": {"String": "river"}, "content": "x"}
    write_models(folder, [release.write(folder / name) for name, release in releases.items()])
    return check(folder, *QUICK, "-k", "parity. or eos. or chat.ids or loading.")


def test_a_healthy_model_gets_parity_chat_and_eos_cells(run):
    passed = {cell["check"] for cell in run.cells("healthy", "acme-http") if cell["status"] == "pass"}
    assert passed == {"loading.engine", "parity.text", "parity.decode", "chat.ids", "eos.generation", "eos.streaming"}
    assert run.report["backends"]["acme-http"]["version"] == "acme-serve 0.3"
    assert descendants(given="--port") == []


def test_its_own_loop_runs_on_and_the_fix_is_proved(run):
    (finding,) = run.findings("endless", "acme-http", "eos.generation")
    assert (finding["code"], finding["proved"]) == ("reply-runs-on", True)
    assert finding["place"] == {"file": "generation_config.json", "field": "eos_token_id"}
    assert 603 in finding["examples"][0]["actual"][:-1]


def test_its_own_ids_and_its_own_rendering_are_compared(run):
    assert run.alarms("stale", "acme-http", "parity.text") == {"normalizer-step-missing": "fail"}
    assert run.alarms("stale", "acme-http", "chat.ids")["chat-ids-differ"] == "fail"
    assert run.findings("stale", "acme-http", "parity.text")[0]["examples"][0]["actual_pieces"]


def test_it_runs_only_when_named(kind, tmp_path):
    assert (
        check(tmp_path, byte_level().write(tmp_path / "m")["hf"], "-k", "acme or loading.files").cells("m", "acme-http")
        == []
    )


def test_its_results_are_never_cached(kind, tmp_path):
    write_models(tmp_path, [byte_level().write(tmp_path / "m")])
    assert not any(check(tmp_path, *QUICK, "-k", "loading.engine").cells()[0]["cached"] for _ in range(2))


def test_a_server_that_dies_is_a_crash_and_is_started_again(kind, open_model):
    backend = open_model(byte_level()).backend("acme-http")
    with pytest.raises(EngineError) as raised:
        backend.encode(["ABORT"])
    assert (raised.value.how, raised.value.detail) == ("crashed", "SIGABRT (cannot go on)")
    assert backend.encode([" water"]) == [(byte_level().id("Ġwater"),)]


def test_a_server_that_does_not_start_gives_its_reason(kind, open_model):
    release = byte_level()
    release.tokenizer["model"]["type"] = "Novel"
    with pytest.raises(LoadError, match="the server did not start: Exception: "):
        open_model(release).backend("acme-http")


def test_a_server_that_is_not_installed_is_skipped(kind, tmp_path):
    absent = replace(kind, runtime=replace(kind.runtime, command=["no-such-server"]))
    with mock.patch.dict(kinds(), {"acme-http": absent}):
        run = check(tmp_path, byte_level().write(tmp_path / "m")["hf"], *QUICK, "-k", "loading.")
    assert run.cell("m", "acme-http", "loading.engine")["status"] == "skipped"
    assert "no-such-server is not installed" in run.out


def test_no_server_outlives_a_kill(kind, tmp_path):
    entry = byte_level().write(tmp_path / "m")
    write_models(tmp_path, [entry | {"name": f"m{number}"} for number in range(50)])
    command = [sys.executable, "-m", "tokparity", "check", *QUICK]
    assert survivors_of_a_kill(command, once="--port", cwd=tmp_path) == []


def test_an_endpoint_is_compared_and_not_probed(kind, tmp_path):
    folder = byte_level().write(tmp_path / "m")["hf"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    endpoint = replace(kind, runtime=Endpoint(f"http://127.0.0.1:{port}"))
    server = subprocess.Popen(["acme-serve", folder, "--port", str(port)], stdout=subprocess.PIPE)
    try:
        server.stdout.readline()
        with mock.patch.dict(kinds(), {"acme-http": endpoint}):
            run = check(tmp_path, folder, *QUICK, "-k", "parity.text or eos.generation")
    finally:
        server.kill()
    assert [cell["status"] for cell in run.cells()] == ["inapplicable", "pass"]
    assert run.report["backends"]["acme-http"]["version"] == "acme-serve 0.3"
