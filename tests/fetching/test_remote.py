"""Reading a GGUF's header over HTTP, from servers on the loopback interface."""

import contextlib
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

from releases import byte_level, write_gguf
from running import check
from tokparity.core.errors import TokparityError
from tokparity.core.faults import BrokenFileError
from tokparity.fetching import remote
from tokparity.fetching.sources import header_at
from tokparity.release.gguf.header import read_header

pytestmark = pytest.mark.slow

SIZE = 40 * 2**30  # the header, and then zeros


class Server(ThreadingHTTPServer):
    """`troubles` are used up, one for each request."""

    def __init__(self, data):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.data, self.size, self.honours_ranges, self.redirect = data, SIZE, True, None
        self.troubles, self.requests, self.sent = [], [], 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers.get("Authorization")))
        trouble = server.troubles.pop(0) if server.troubles else None
        if server.redirect or isinstance(trouble, int):
            return self.answer(trouble or 302, {"Location": server.redirect, "Content-Length": 0})
        if trouble == "stall":
            return time.sleep(1)
        first, last, headers = 0, server.size - 1, {"ETag": "new" if trouble == "change" else "old"}
        if server.honours_ranges:
            first, last = (min(int(number), last) for number in re.findall(r"\d+", self.headers["Range"]))
            headers["Content-Range"] = f"bytes {first}-{last}/{server.size}"
        self.answer(206 if server.honours_ranges else 200, headers | {"Content-Length": last - first + 1})
        end = first + 200_000 if trouble == "drop" else min(last + 1, first + 2**28)
        with contextlib.suppress(OSError):
            for at in range(first, end, 2**16):
                length = min(2**16, end - at)
                self.wfile.write(server.data[at : at + length].ljust(length, b"\0"))
                server.sent += length
        return None

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    keys = byte_level().gguf | {"general.description": "x" * 3_000_000}
    return write_gguf(tmp_path_factory.mktemp("remote") / "m.gguf", keys, tensors={"other": np.ones(64, np.float32)})


@pytest.fixture
def serve(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKPARITY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setattr(remote, "TIMEOUT", 0.5)
    servers = []

    def start():
        servers.append(Server(path.read_bytes()))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def fetch(source, offline=False):
    return header_at(source, Path(), offline=offline)


def test_a_huge_file_costs_about_its_header(serve, path):
    server = serve()
    assert fetch(f"{server.url}/m.gguf") == read_header(path)
    assert server.sent < 1.5 * path.stat().st_size


def test_a_server_that_ignores_ranges_is_cut_off(serve, path):
    server = serve()
    server.honours_ranges = False
    assert fetch(f"{server.url}/m.gguf") == read_header(path)
    assert server.sent < 2**26  # what the sockets buffer


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_passing_troubles_are_retried(serve, path, honours_ranges):
    server = serve()
    server.honours_ranges, server.troubles = honours_ranges, [503, "stall", "drop", 429]
    assert fetch(f"{server.url}/m.gguf") == read_header(path)
    assert server.troubles == []


@pytest.mark.parametrize(
    ("troubles", "message", "requests"),
    [([404], "HTTP 404", 1), ([500] * 9, "HTTP 500", 4), ([None, "change"], "changed while it was read", 2)],
)
def test_lasting_troubles_are_one_line(serve, caplog, troubles, message, requests):
    server = serve()
    server.troubles = list(troubles)
    with pytest.raises(TokparityError, match=message) as raised:
        fetch(f"{server.url}/m.gguf?signature=private")
    assert (len(server.requests), "private" in f"{raised.value} {caplog.text}") == (requests, False)


def test_a_truncated_upload_is_a_broken_file(serve, path):
    server = serve()
    server.size = path.stat().st_size - 100
    with pytest.raises(BrokenFileError, match="truncated"):
        fetch(f"{server.url}/m.gguf")


def test_the_token_goes_to_the_hub_alone(serve, tmp_path):
    hub, storage = serve(), serve()
    hub.redirect = f"{storage.url}/blob"
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_TELEMETRY": "1"}  # or the client may ask for a list of its own
    run = check(tmp_path, "hf://a/b@v1/sub/m-00002-of-00003.gguf", "--profile", "quick", **variables)
    parts = (f"/a/b/resolve/v1/sub/m-0000{number}-of-00003.gguf" for number in (1, 3))  # the last may have the head
    assert set(hub.requests) == {(part, "Bearer hf_secret") for part in parts}
    assert fetch(f"{storage.url}/direct.gguf") and not constants.ENDPOINT.startswith(storage.url)
    assert set(storage.requests) == {("/blob", None), ("/direct.gguf", None)}
    assert run.code == 0
    assert {run.cell(None, "gguf", name)["status"] for name in ("parity.text", "eos.generation")} == {"pass"}


def test_a_header_that_was_read_serves_offline(serve, path):
    server = serve()
    with pytest.raises(TokparityError, match="not in the cache"):
        fetch(f"{server.url}/m.gguf", offline=True)
    fetch(f"{server.url}/m.gguf")
    server.troubles = [404]
    assert fetch(f"{server.url}/m.gguf", offline=True) == read_header(path)


def test_any_part_of_a_split_model_gives_its_tokenizer(tmp_path):
    tensors = {name: np.ones(64, np.float32) for name in "ab"}
    write_gguf(tmp_path / "m.gguf", byte_level().gguf, tensors=tensors, split_max_tensors=1)
    run = check(tmp_path, "m-00002-of-00002.gguf", "--profile", "quick", "--require", "gguf")
    assert (run.code, run.cell(None, "gguf", "parity.text")["status"]) == (0, "pass")
