"""A hub on the loopback interface. It answers for models and their files as a mirror does."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

from huggingface_hub import constants, file_download

# An old client copies this as it is imported, and would not follow HF_ENDPOINT from one test to the next.
if hasattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE"):
    file_download.HUGGINGFACE_CO_URL_TEMPLATE = SimpleNamespace(
        format=lambda **parts: constants.HUGGINGFACE_CO_URL_TEMPLATE.format(**parts)
    )


PAGE = 1000


class Hub(ThreadingHTTPServer):
    """A path that holds a key of `refusals` gets that status, and one that holds a key of `limited` gets one 429."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {"HF_ENDPOINT": self.url, "HF_HOME": str(home / "hf"), "TOKPARITY_CACHE": str(home / "cache")}
        self.variables["HF_HUB_DISABLE_TELEMETRY"] = "1"  # or the client may ask for a list of its own
        self.commits, self.branches, self.refusals, self.limited = {}, {}, {}, {}
        self.requests, self.sent, self.honours_ranges = [], 0, True

    def push(self, files, repo="o/m", branch="main"):
        """Returns the commit."""
        files = {name: json.dumps(data).encode() if isinstance(data, dict) else data for name, data in files.items()}
        commit = self.branches[repo, branch] = f"{len(self.commits) + 10:x}" * 40
        self.commits[commit] = files
        return commit

    def asked(self, words):
        return [path for path, _ in self.requests if words in path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers.get("Authorization")))
        if status := next((status for words, status in hub.refusals.items() if words in self.path), None):
            return self.answer(status)
        if words := next((words for words in hub.limited if words in self.path), None):
            return self.answer(429, {"RateLimit": f'"api";r=0;t={hub.limited.pop(words)}'})
        if tree := re.fullmatch(r"/api/models/[\w-]+/[\w-]+/tree/(\w{40})\?.*?(?:&cursor=(\d+))?", self.path):
            return self.answer_with_a_page(list(hub.commits[tree[1]]), int(tree[2] or 0))
        listing = re.fullmatch(r"/api/models/([\w-]+/[\w-]+)(?:/revision/([^/]+))?()", self.path)
        if not (match := listing or re.fullmatch(r"/([\w-]+/[\w-]+)/resolve/([^/]+)/(.+)", self.path)):
            return self.answer(404)
        repo, revision, name = match[1], unquote(match[2] or "main"), match[3]
        if (files := hub.commits.get(commit := hub.branches.get((repo, revision), revision))) is None:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"} if match[2] else {})
        if listing:
            info = {"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in files][:PAGE]}
            return self.answer(200, {}, json.dumps(info).encode())
        if (data := files.get(name)) is None:
            return self.answer(404)
        headers = {"ETag": hashlib.sha1(data).hexdigest(), "X-Repo-Commit": commit}
        if not (hub.honours_ranges and "Range" in self.headers):
            return self.answer(200, headers, data)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        headers["Content-Range"] = f"bytes {first}-{min(last, len(data) - 1)}/{len(data)}"
        return self.answer(206, headers, data[first : last + 1]) if first < len(data) else self.answer(416)

    do_HEAD = do_GET  # noqa: N815

    def answer_with_a_page(self, names, start):
        """Only a repository that is too large for one listing has a tree here."""
        if len(names) <= PAGE:
            return self.answer(404)
        page = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names[start : start + PAGE]]
        following = f"{self.server.url}{self.path.partition('&cursor')[0]}&cursor={start + PAGE}"
        headers = {"Link": f'<{following}>; rel="next"'} if start + PAGE < len(names) else {}
        return self.answer(200, headers, json.dumps(page).encode())

    def answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            with suppress(OSError):  # the reader may have had enough
                self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
