"""How refusals of the hub are reported, against a server on the loopback interface."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from releases import byte_level
from running import check, write_models


@pytest.fixture
def hub():
    requests = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers.get("Authorization")))
            self.send_response(429 if "/busy/" in self.path else 403)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_a_rate_limit_or_no_network_is_not_answered_from_an_old_download(tmp_path, hub):
    stored = tmp_path / "hub/models--busy--b"
    byte_level().write(stored / "snapshots" / ("a" * 40))
    (stored / "refs").mkdir()
    (stored / "refs/main").write_text("a" * 40)
    arguments, cache = ("busy/b", "--backend", "tokenizers", "-k", "loading."), str(tmp_path / "hub")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        for address, words in ((hub[0], "rate limit was reached"), (closed, "add --offline")):
            run = check(tmp_path, *arguments, HF_ENDPOINT=address, HF_HUB_CACHE=cache)
            assert (run.code, words in run.out) == (2, True), run.out
        assert "no folder of that name" in check(tmp_path, "my-tun", HF_ENDPOINT=hub[0]).out
        assert check(tmp_path, *arguments, "--offline", HF_ENDPOINT=closed, HF_HUB_CACHE=cache).code == 0


def test_a_refused_model_is_one_line_and_the_others_are_checked(tmp_path, hub):
    address, requests = hub
    write_models(tmp_path, [{"name": "gated", "hf": "a/b", "revision": "v2"}, byte_level().write(tmp_path / "m")])
    run = check(tmp_path, "--backend", "tokenizers", "--profile", "quick", HF_ENDPOINT=address, HF_TOKEN="hf_test")
    assert run.code == 2
    assert [line for line in run.out.splitlines() if "a/b" in line] == [
        "ERROR  gated  a/b: the hub refused it (HTTP 403). Check the name; "
        "for a gated or private model, accept its terms and set HF_TOKEN."
    ]
    assert ("/api/models/a/b/revision/v2", "Bearer hf_test") in requests
    assert run.cell("m", "tokenizers", "roundtrip.text")["status"] == "pass"
