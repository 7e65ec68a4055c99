"""JSON over HTTP, with the standard library alone, since a worker may run in any interpreter."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any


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
    from urllib import error, request

    no_proxy = [request.ProxyHandler({})] if url.startswith("http://127.0.0.1:") else []
    sent = request.Request(url, data, {"Content-Type": "application/json", **headers})
    try:
        return request.build_opener(*no_proxy).open(sent, timeout=timeout)
    except error.HTTPError as refusal:
        with refusal:
            text = refusal.read(4000).decode(errors="replace")
        with suppress(ValueError):
            text = error_text(json.loads(text))
        refusal.msg = text or refusal.msg
        raise


def error_text(answer: Any) -> str:
    while isinstance(answer, dict) and (inner := answer.get("error") or answer.get("message")):
        answer = inner
    return str(answer)
