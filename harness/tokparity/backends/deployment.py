"""The client for the running server that --endpoint names. Its errors never reveal the API key."""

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
_KEY_REFUSED = (401, 403)
_CANNOT_SERVE = (402, 407, 408, 429, 502, 503, 504)  # these statuses are about the server, and not about one request
_VISIBLE_ASCII = re.compile("[!-~]*")
_API_PATH = re.compile(r"(/v1(/chat/completions)?)?/*\Z")


class DeploymentError(Exception):
    """The server cannot be checked."""


class KeyRefusedError(DeploymentError):
    """The server wants an API key, or refuses the one that was given."""


class RequestRefusedError(DeploymentError):
    """The server is running, but does not accept this request."""


def api_key() -> str:
    """Return the key from the environment, or an empty string if there is none."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not _VISIBLE_ASCII.fullmatch(key):
        raise TokparityError(f"{KEY_VARIABLE} has a space or a character outside ASCII. Set it to the key alone.")
    return key


def root_url(given: str) -> str:
    """Return the URL under which /v1 and /tokenize lie. No error quotes the given URL, since it may hold a secret."""
    if re.search("[@?#]", given):
        raise TokparityError(f"--endpoint takes no user, password or query. Put the key in {KEY_VARIABLE}.")
    with suppress(ValueError):
        url = urlsplit(given)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and _VISIBLE_ASCII.fullmatch(given):
            key = api_key()
            if key and key in url.path.split("/"):
                raise TokparityError(f"--endpoint has the key in its path. Give it in {KEY_VARIABLE} alone.")
            return url._replace(path=_API_PATH.sub("", url.path, count=1)).geturl()
    raise TokparityError("--endpoint is not an http or https URL. Give one such as http://localhost:8000/v1.")


def without_key(text: str, key: str) -> str:
    """Hide the key in a text, whether it stands there plainly or is escaped for JSON or for a URL."""
    if key:
        for spelling in (json.dumps(key)[1:-1], quote(key, safe=""), key.replace("/", r"\/"), key):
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
            raise self._error_for(address, refusal) from None
        except (OSError, HTTPException, UnicodeError) as error:
            reason = self.safe_line(getattr(error, "reason", error))
            raise DeploymentError(f"{self.url} does not answer: {reason}. Start it, or correct --endpoint.") from None
        with suppress(ValueError, RecursionError):
            answer = json.loads(text)
            if isinstance(answer, dict) and response.status == 200 and not answer.get("error"):
                return answer
            text = web.error_text(answer)
        raise RequestRefusedError(f"{address} answers HTTP {response.status}: {self.safe_line(text)}")

    def safe_line(self, text: object) -> str:
        """Shorten the server's words to one line without the key. The end stays, as a template's error is there."""
        line = " ".join(without_key(str(text), self._key).split())
        return line if len(line) <= 160 else f"{line[:60]} … {line[-100:]}"

    def _error_for(self, address: str, refusal: HTTPError) -> DeploymentError:
        if refusal.code in _KEY_REFUSED:  # the server's message is left out, as it often quotes part of the key
            problem = f"refuses the key in {KEY_VARIABLE}" if self._key else f"wants a key: set {KEY_VARIABLE}"
            return KeyRefusedError(f"{address} answers HTTP {refusal.code}, and {problem}")
        if 300 <= refusal.code < 400:
            target = public_url(self.safe_line(refusal.headers.get("Location", "")).partition("?")[0])
            return RequestRefusedError(f"{address} redirects to {target}. If you trust that, give it as --endpoint.")
        error_class = DeploymentError if refusal.code in _CANNOT_SERVE else RequestRefusedError
        return error_class(f"{address} answers HTTP {refusal.code}: {self.safe_line(refusal.reason)}")
