"""Speaking to a server that someone else runs: its address, its key, and errors that give neither away."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from tokparity.backends.web import error_text
from tokparity.core.errors import TokparityError
from tokparity.core.text import public_url

KEY_VARIABLE = "TOKPARITY_API_KEY"
_LARGEST_ANSWER = 16 * 2**20
_KEY_REFUSED, _CANNOT_SERVE = (401, 403), (402, 407, 408, 429, 502, 503, 504)
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1")
_TYPABLE = re.compile("[!-~]*")


class DeploymentError(Exception):
    """Nothing can be learned from it."""


class KeyRefusedError(DeploymentError):
    pass


class RequestRefusedError(DeploymentError):
    """It runs, and does not take this request."""


def api_key() -> str:
    if not _TYPABLE.fullmatch(key := os.environ.get(KEY_VARIABLE, "").strip()):
        raise TokparityError(f"{KEY_VARIABLE} has a space or a character outside ASCII. Set it to the key alone.")
    return key


def root_url(given: str) -> str:
    """Where /v1 and /tokenize hang. No error quotes what was given, since it may hold a secret."""
    if re.search("[@?#]", given):
        raise TokparityError(f"--endpoint takes no user, password or query. Put the key in {KEY_VARIABLE}.")
    with suppress(ValueError):
        url = urlsplit(given)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and _TYPABLE.fullmatch(given):
            if (key := api_key()) and key in url.path.split("/"):
                raise TokparityError(f"--endpoint has the key in its path. Give it in {KEY_VARIABLE} alone.")
            return url._replace(path=re.sub(r"(/v1(/chat/completions)?)?/*\Z", "", url.path, count=1)).geturl()
    raise TokparityError("--endpoint is not an http or https URL. Give one such as http://localhost:8000/v1.")


def without_key(text: str, key: str) -> str:
    for spelling in filter(None, (json.dumps(key)[1:-1], quote(key, safe=""), key.replace("/", r"\/"), key)):
        text = text.replace(spelling, "[key]")
    return text


class Deployment:
    def __init__(self, url: str, key: str) -> None:
        from urllib import request

        self.url, self._key = url, key
        # It has no handler of redirects, which would take the key to wherever they point.
        self._opener = request.OpenerDirector()
        proxy = request.ProxyHandler({} if _LOOPBACK.fullmatch(urlsplit(url).hostname or "") else None)
        for handler in (proxy, request.HTTPHandler(), request.HTTPSHandler(), request.UnknownHandler()):
            self._opener.add_handler(handler)

    def ask(self, path: str, body: object = None) -> dict[str, Any]:
        status, location, text = self._send(address := self.url + path, body)
        if status in _KEY_REFUSED:  # its words are left out, as they often quote part of the key
            what = f"refuses the key in {KEY_VARIABLE}" if self._key else f"wants a key: set {KEY_VARIABLE}"
            raise KeyRefusedError(f"{address} answers HTTP {status}, and {what}")
        if 300 <= status < 400:
            target = public_url(self.shown(location).partition("?")[0])
            raise RequestRefusedError(f"{address} redirects to {target}. If you trust that, give it as --endpoint.")
        with suppress(ValueError, RecursionError):
            if isinstance(answer := json.loads(text), dict) and status == 200 and not answer.get("error"):
                return answer
            text = error_text(answer)
        error = DeploymentError if status in _CANNOT_SERVE else RequestRefusedError
        raise error(f"{address} answers HTTP {status}: {self.shown(text)}")

    def shown(self, text: object) -> str:
        """A template's error has its point at the end, after an excerpt."""
        line = " ".join(without_key(str(text), self._key).split())
        return line if len(line) <= 160 else f"{line[:60]} … {line[-100:]}"

    def _send(self, address: str, body: object) -> tuple[int, str, str]:
        from http.client import HTTPException
        from urllib.request import Request

        headers = {"Content-Type": "application/json", "User-Agent": "tokparity"}
        headers |= {"Authorization": f"Bearer {self._key}"} if self._key else {}
        data = None if body is None else json.dumps(body).encode()
        try:
            with self._opener.open(Request(address, data, headers)) as answer:
                text = answer.read(_LARGEST_ANSWER).decode("utf-8-sig", "replace")
                return answer.status, answer.headers.get("Location", ""), text
        except (OSError, HTTPException, UnicodeError) as error:
            reason = self.shown(getattr(error, "reason", error))
            raise DeploymentError(f"{self.url} does not answer: {reason}. Start it, or correct --endpoint.") from None
