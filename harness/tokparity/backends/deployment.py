"""The client for the running server that --endpoint names. Its errors never reveal the API key."""

from __future__ import annotations

import json
import os
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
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
_MAY_PASS = (408, 429, 500, 502, 503, 504)
_PAUSES = (0.25, 0.5, 1.0)  # the seconds before each new try, if the server names none
MOST_WAITING = 120.0  # the seconds that one run may spend on such pauses
_ROUTE = re.compile(r"(/chat/completions)?/*\Z")
_HAS_VERSION = re.compile(r"/v[0-9]\w*(/|\Z)")


class DeploymentError(Exception):
    """The server cannot be checked."""


class KeyRefusedError(DeploymentError):
    """The server wants an API key, or refuses the one that was given."""


class RequestRefusedError(DeploymentError):
    """The server is running, but does not accept this request."""


class BadRequestError(RequestRefusedError):
    """The server says that the request is at fault, as it does for a feature that it does not offer."""


def api_key() -> str:
    """Return the key from the environment, or an empty string if there is none."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not _VISIBLE_ASCII.fullmatch(key):
        raise TokparityError(f"{KEY_VARIABLE} has a space or a character outside ASCII. Set it to the key alone.")
    return key


def root_url(given: str) -> str:
    """Check a URL, and drop the route from its end. No error quotes the given URL, since it may hold a secret."""
    if re.search("[@?#]", given):
        raise TokparityError(f"--endpoint takes no user, password or query. Put the key in {KEY_VARIABLE}.")
    with suppress(ValueError):
        url = urlsplit(given)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and _VISIBLE_ASCII.fullmatch(given):
            key = api_key()
            if key and key in url.path.split("/"):
                raise TokparityError(f"--endpoint has the key in its path. Give it in {KEY_VARIABLE} alone.")
            return url._replace(path=_ROUTE.sub("", url.path, count=1)).geturl()
    raise TokparityError("--endpoint is not an http or https URL. Give one such as http://localhost:8000/v1.")


def possible_bases(url: str) -> list[str]:
    """List where OpenAI's routes may lie, with the likeliest first. Users give that URL, or the one above /v1."""
    path = urlsplit(url).path
    if path.endswith("/v1"):
        return [url]
    return [url, f"{url}/v1"] if _HAS_VERSION.search(path) else [f"{url}/v1", url]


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
        self._waited = 0.0

    def ask(self, address: str, body: object = None) -> dict[str, Any]:
        """Post `body` as JSON, or send a GET without one, and return the JSON of the answer."""
        return self._parsed(address, self._send(address, body))

    def ask_for_stream(self, address: str, body: dict[str, Any]) -> list[dict[str, Any]]:
        """Ask for a streamed answer, and return the JSON of each of its events."""
        text = self._send(address, body | {"stream": True})
        events = [line.removeprefix("data:").strip() for line in text.split("\n") if line.startswith("data:")]
        if not events:
            raise RequestRefusedError(f"{address} answers with no stream: {self.safe_line(text)}")
        return [self._parsed(address, event) for event in events if event != "[DONE]"]

    def _parsed(self, address: str, text: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            answer = json.loads(text)
            if isinstance(answer, list):  # Together lists its models so
                return {"data": answer}
            if isinstance(answer, dict) and not answer.get("error"):
                return answer
            text = web.error_text(answer)
        raise RequestRefusedError(f"{address} answers HTTP 200: {self.safe_line(text)}")

    def _send(self, address: str, body: object) -> str:
        """Send a request, and send it again after a failure that may pass. Return the text of the answer."""
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        data = None if body is None else json.dumps(body).encode()
        pauses = list(_PAUSES)
        while True:
            try:
                with web.opened(address, data, headers=headers) as response:
                    return str(response.read(_LARGEST_ANSWER).decode("utf-8-sig", "replace"))
            except HTTPError as refusal:
                if refusal.code not in _MAY_PASS or not pauses:
                    raise self._error_for(address, refusal) from None
                self._wait(max(pauses.pop(0), _seconds_to_wait(refusal)), f"{address} answers HTTP {refusal.code}")
            except (OSError, HTTPException, UnicodeError) as error:
                problem = f"{self.url} does not answer: {self.safe_line(getattr(error, 'reason', error))}"
                raise DeploymentError(f"{problem}. Start it, or correct --endpoint.") from None

    def _wait(self, seconds: float, why: str) -> None:
        if self._waited + seconds > MOST_WAITING:
            limit = f"a run waits at most {MOST_WAITING:.0f} s in all"
            raise DeploymentError(f"{why}, and needs {seconds:.0f} s before a new try, while {limit}. Run it later.")
        self._waited += seconds
        time.sleep(seconds)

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
        message = f"{address} answers HTTP {refusal.code}: {self.safe_line(refusal.reason)}"
        if refusal.code in _CANNOT_SERVE:
            return DeploymentError(message)
        return BadRequestError(message) if refusal.code < 500 else RequestRefusedError(message)


def _seconds_to_wait(refusal: HTTPError) -> float:
    """Read the Retry-After header, which holds seconds or a date. Return 0 if it is absent or holds neither."""
    value = refusal.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    return 0.0
