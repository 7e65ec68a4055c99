"""Speaking to a server that someone else runs: its address, its key, and errors that give neither away."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

from tokparity.backends import web
from tokparity.core.errors import TokparityError
from tokparity.core.text import public_url

KEY_VARIABLE = "TOKPARITY_API_KEY"
_LARGEST_ANSWER = 16 * 2**20
_KEY_REFUSED, _CANNOT_SERVE = (401, 403), (402, 407, 408, 429, 502, 503, 504)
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
    """The server that --endpoint names."""

    def __init__(self, url: str, key: str) -> None:
        self.url = url
        self._key = key

    def ask(self, path: str, body: object = None) -> dict[str, Any]:
        """Post `body` as JSON, or send a GET without one, and return the JSON of the answer."""
        address = self.url + path
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        data = None if body is None else json.dumps(body).encode()
        try:
            with web.opened(address, data, headers=headers) as response:
                text = response.read(_LARGEST_ANSWER).decode("utf-8-sig", "replace")
        except HTTPError as refusal:
            raise self._refused(address, refusal) from None
        except (OSError, HTTPException, UnicodeError) as error:
            reason = self.shown(getattr(error, "reason", error))
            raise DeploymentError(f"{self.url} does not answer: {reason}. Start it, or correct --endpoint.") from None
        with suppress(ValueError, RecursionError):
            answer = json.loads(text)
            if isinstance(answer, dict) and response.status == 200 and not answer.get("error"):
                return answer
            text = web.error_text(answer)
        raise RequestRefusedError(f"{address} answers HTTP {response.status}: {self.shown(text)}")

    def shown(self, text: object) -> str:
        """A template's error has its point at the end, after an excerpt."""
        line = " ".join(without_key(str(text), self._key).split())
        return line if len(line) <= 160 else f"{line[:60]} … {line[-100:]}"

    def _refused(self, address: str, refusal: HTTPError) -> DeploymentError:
        if refusal.code in _KEY_REFUSED:  # its words are left out, as they often quote part of the key
            what = f"refuses the key in {KEY_VARIABLE}" if self._key else f"wants a key: set {KEY_VARIABLE}"
            return KeyRefusedError(f"{address} answers HTTP {refusal.code}, and {what}")
        if 300 <= refusal.code < 400:
            target = public_url(self.shown(refusal.headers.get("Location", "")).partition("?")[0])
            return RequestRefusedError(f"{address} redirects to {target}. If you trust that, give it as --endpoint.")
        error = DeploymentError if refusal.code in _CANNOT_SERVE else RequestRefusedError
        return error(f"{address} answers HTTP {refusal.code}: {self.shown(refusal.reason)}")
