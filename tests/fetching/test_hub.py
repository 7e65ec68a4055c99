"""Downloading from the hub, against a server on the loopback interface."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from releases import EOS, byte_level
from running import check, write_models

OLD, NEW = "a" * 40, "b" * 40
ONE_CELL = ("--backend", "files", "-k", "special.roles")


class Hub(BaseHTTPRequestHandler):
    """Answers for a model and its files, as a mirror does, and lists no tree."""

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers.get("Authorization")))
        status, body = next((status for words, status in hub.refusals.items() if words in self.path), 200), b""
        if status == 200 and "/resolve/" in self.path:
            commit, name = self.path.split("/")[-2:]
            body = json.dumps(hub.commits[commit][name]).encode()
        elif status == 200:
            files = [{"rfilename": name} for name in (*hub.commits[hub.main], "model.safetensors")]
            body = json.dumps({"id": "o/m", "sha": hub.main, "siblings": files}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", hub.main)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    faulty = byte_level()
    faulty.config["bos_token_id"] = faulty.id(EOS)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.refusals = [], {"/tree/": 404}
        server.commits, server.main = {OLD: byte_level().files, NEW: faulty.files}, OLD
        server.variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_one_answer_gives_the_commit_and_the_files(tmp_path, hub):
    assert check(tmp_path, "o/m", *ONE_CELL, **hub.variables).code == 0
    hub.main = NEW
    for options in ([], ["--offline"]):
        run = check(tmp_path, "o/m", *ONE_CELL, *options, **hub.variables)
        assert (run.code, run.report["models"]["m"]["revision"]) == (1, NEW)
    assert [path for path, _ in hub.requests if "/api/models" in path] == ["/api/models/o/m"] * 2


def test_a_failed_request_is_named_and_never_answered_from_an_old_download(tmp_path, hub):
    check(tmp_path, "o/m", *ONE_CELL, **hub.variables)
    hub.main = NEW
    for hub.refusals, words in (
        ({"/api/": 429}, "asking for the list of files of main: the hub's rate limit was reached"),
        ({"/config.json": 403}, "asking for config.json at bbbbbbb: the hub refused it (HTTP 403)"),
    ):
        run = check(tmp_path, "o/m", *ONE_CELL, **hub.variables)
        assert (run.code, words in run.out) == (2, True), run.out
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        closed = hub.variables | {"HF_ENDPOINT": f"http://127.0.0.1:{unanswered.getsockname()[1]}"}
        assert "add --offline" in check(tmp_path, "o/m", *ONE_CELL, **closed).out
        assert check(tmp_path, "o/m", *ONE_CELL, "--offline", **closed).report["models"]["m"]["revision"] == OLD


@pytest.mark.parametrize("lost", ["snapshots/*/generation_config.json", "tokparity/*"])
def test_offline_a_partial_download_is_not_checked(tmp_path, hub, lost):
    check(tmp_path, "o/m", *ONE_CELL, **hub.variables)
    next(Path(tmp_path, "hf/hub/models--o--m").glob(lost)).unlink()
    run = check(tmp_path, "o/m", *ONE_CELL, "--offline", **hub.variables)
    assert (run.code, "not in the cache" in run.out) == (2, True)


def test_a_refused_model_is_one_line_and_the_others_are_checked(tmp_path, hub):
    hub.refusals = {"/": 403}
    write_models(tmp_path, [{"name": "gated", "hf": "a/b", "revision": "v2"}, byte_level().write(tmp_path / "m")])
    run = check(tmp_path, *ONE_CELL, HF_TOKEN="hf_test", **hub.variables)
    assert run.code == 2
    assert [line for line in run.out.splitlines() if "a/b" in line] == [
        "ERROR  gated  a/b: asking for the list of files of v2: the hub refused it (HTTP 403). Check the name; "
        "for a gated or private model, accept its terms and set HF_TOKEN."
    ]
    assert ("/api/models/a/b/revision/v2", "Bearer hf_test") in hub.requests
    assert run.cell("m", "files", "special.roles")["status"] == "pass"
    assert "no folder of that name" in check(tmp_path, "my-tun", **hub.variables).out
