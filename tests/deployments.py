"""Servers on loopback for --endpoint: llama-server on a probe, and a gateway in front of it."""

import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError

from tokenizers import Tokenizer

from tokparity.backends import web
from tokparity.backends.probe import Probe, ReplyScript
from tokparity.backends.runtimes import find_program
from tokparity.backends.staging import StagedGguf
from tokparity.backends.workspace import Workers
from tokparity.config.manifest import single_model
from tokparity.config.plan import Plan
from tokparity.facts.model import Model

CALL = '<call>{"name": "flood_forecast", "arguments": {"days": 2, "town": "Ulm"}}</call><|close|>'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def llama_server(release, folder, says, *options, calls=CALL):
    """It answers any chat that has the word "water" with `says`, and one that has "river" with `calls`."""
    plan = Plan(manifest=single_model(release.write(folder)["gguf"], gguf=(), revision=None))
    tokenizer = Tokenizer.from_str(json.dumps(release.tokenizer))
    scripts = tuple(
        ReplyScript(release.id(cue), tuple(tokenizer.encode(text, add_special_tokens=False).ids))
        for cue, text in (("Ġwater", says), ("Ġriver", calls))
    )
    probe = Probe(scripts, release.id("Ġthe"), release.config["vocab_size"])
    with serving_gguf(
        StagedGguf(Model(plan.rows[0], plan, Workers()).release).write_probe(probe, folder), folder, *options
    ) as url:
        yield url


@contextmanager
def serving_gguf(path, folder, *options):
    """Start llama-server with its log in the folder, and yield its URL."""
    port = free_port()
    command = [find_program("llama-server"), "-m", path, "--host", "127.0.0.1", "--port", port, "-c", 2048, "-t", 1]
    command += ["-np", 1, "--no-warmup", "--no-webui", "--offline", "--fit", "off", "--cache-ram", 0, *options]
    with (folder / "log").open("w") as log, subprocess.Popen(map(str, command), stdout=log, stderr=log) as server:
        try:
            while not _is_ready(url := f"http://127.0.0.1:{port}"):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.02)
            yield url
        finally:
            server.kill()


def _is_ready(url):
    with suppress(OSError):
        return web.get(f"{url}/health")


@contextmanager
def gateway(answer):
    """`answer(path, body)` gives JSON, a stream's bytes, or a status with JSON and headers.

    Yields the URL, and the requests so far.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.loads(data or "null")
            requests.append({"path": self.path, "body": body, "size": len(data), "key": self.headers["Authorization"]})
            try:
                result = answer(self.path, body)
            except HTTPError as refusal:
                result = refusal.code, {"error": refusal.reason}, {}
            status, content, headers = result if isinstance(result, tuple) else (200, result, {})
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

        do_GET = do_POST  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def as_it_is(url, path, body):
    if body and body.get("stream"):
        with web.opened(url + path, json.dumps(body).encode()) as stream:
            return stream.read()
    return web.post(url + path, body) if body else web.get(url + path)


def usage_only(url, path, body):
    return as_it_is(url, path, body) if path.startswith("/v1/") else (404, {"error": "Not Found"}, {})


def like_vllm(url, path, body):
    """Its /tokenize takes a prompt or messages, and it tells no prompt's text."""
    if path != "/tokenize":
        return usage_only(url, path, body)
    text = body.get("prompt") or web.post(f"{url}/apply-template", body)["prompt"]
    return web.post(f"{url}/tokenize", {"content": text, "add_special": body.get("add_special_tokens", True)})
