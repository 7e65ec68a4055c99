"""JSON over HTTP, with the standard library alone, since a worker may run in any interpreter."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

from tokparity.backends.protocol import Answer, Chat, Request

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


_RUN_ON = 8  # tokens that show a missed stop


def chat_body(chat: Chat) -> dict[str, Any]:
    """As OpenAI's clients send it: with arguments as JSON text, and the template's switches apart."""
    switches = json.loads(json.dumps(chat))
    body = {key: switches.pop(key) for key in ("messages", "tools", "add_generation_prompt") if key in switches}
    for call in (call for message in body["messages"] for call in message.get("tool_calls") or ()):
        if not isinstance(arguments := call.get("function", {}).get("arguments", ""), str):
            call["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False)
    return body | ({"chat_template_kwargs": switches} if switches else {})


def ask(url: str, request: Request, **options: Any) -> tuple[Answer, list[Any]]:
    """The answer, and the JSON that it came as: one piece, or that of each event."""
    body = chat_body(request["chat"]) | {"max_tokens": len(request["script"]) + _RUN_ON, "temperature": 0} | options
    address, streamed = f"{url}/v1/chat/completions", {"stream": True, "stream_options": {"include_usage": True}}
    try:
        pieces = list(events(address, body | streamed)) if request["stream"] else [post(address, body)]
    except HTTPError as refusal:
        return {"error": f"HTTP {refusal.code}: {refusal.reason}"}, []
    return joined(pieces), pieces


def joined(pieces: list[Any]) -> Answer:
    """As a client puts deltas together."""
    answer: Answer = {"content": "", "thought": ""}
    calls: dict[int, tuple[str, str]] = {}
    for piece in pieces:
        if "error" in piece:
            answer["error"] = error_text(piece)
        if "raised" in piece:  # only from a server that runs inside the worker
            answer["error_type"] = piece["raised"]
        if (count := (piece.get("usage") or {}).get("completion_tokens")) is not None:
            answer["count"] = count
        for choice in piece.get("choices") or ():
            message = choice.get("message") or choice.get("delta") or {}
            answer["content"] += message.get("content") or ""
            answer["thought"] += message.get("reasoning_content") or message.get("reasoning") or ""
            answer["finish"] = choice.get("finish_reason") or answer.get("finish", "")
            for position, call in enumerate(message.get("tool_calls") or ()):
                at, function = (
                    call.get("index", position) if "delta" in choice else position,
                    call.get("function") or {},
                )
                name, arguments = calls.get(at, ("", ""))
                calls[at] = name + (function.get("name") or ""), arguments + (function.get("arguments") or "")
    answer["calls"] = list(calls.values())
    return answer
