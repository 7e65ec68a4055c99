"""JSON over HTTP, with the standard library alone, since a worker may run in any interpreter."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1")
_LONGEST_REFUSAL = 2**20


def post(url: str, body: object) -> Any:
    """Send JSON, and return the JSON of the answer. An HTTPError has the server's own words as its reason."""
    with opened(url, json.dumps(body).encode()) as answer:
        return json.load(answer)


def get(url: str) -> Any:
    with opened(url) as answer:
        return json.load(answer)


def events(url: str, body: object) -> Iterator[Any]:
    """The JSON of each server-sent event."""
    with opened(url, json.dumps(body).encode()) as answer:
        for line in answer:
            if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
                yield json.loads(data)


def opened(url: str, data: bytes | None = None, timeout: float | None = None, headers: Mapping[str, str] = {}) -> Any:
    """Send a request, and return its open answer. Any status but success raises HTTPError.

    A redirect raises too, since following it would take a key in the headers to wherever it points.
    """
    from urllib import error, request

    opener = request.OpenerDirector()
    proxies: dict[str, str] | None = {} if _LOOPBACK.fullmatch(urlsplit(url).hostname or "") else None
    for handler in (
        request.ProxyHandler(proxies),
        request.HTTPHandler(),
        request.HTTPSHandler(),
        request.UnknownHandler(),
        request.HTTPErrorProcessor(),
        request.HTTPDefaultErrorHandler(),
    ):
        opener.add_handler(handler)
    sent = request.Request(url, data, {"Content-Type": "application/json", "User-Agent": "tokparity", **headers})
    try:
        return opener.open(sent, timeout=timeout)
    except error.HTTPError as refusal:
        with refusal:
            text = refusal.read(_LONGEST_REFUSAL).decode("utf-8-sig", "replace")
        with suppress(ValueError, RecursionError):
            text = error_text(json.loads(text))
        refusal.msg = text or refusal.msg
        raise


def error_text(answer: Any) -> str:
    """Find the message in a server's JSON, which each kind of server nests in its own way."""
    while isinstance(answer, dict) and (inner := answer.get("error") or answer.get("message")):
        answer = inner
    return str(answer)
