"""A client for JSON over HTTP, and for the OpenAI chat endpoint that every server offers.

It uses the standard library alone, since a worker may run in any interpreter.
"""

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
_LONGEST_REFUSAL = 2**20  # bytes
_EXTRA_TOKENS = 8  # a reply may run this far past its script, which shows a missed stop


def post(url: str, body: object) -> Any:
    """Send JSON, and return the JSON of the answer. The reason of an HTTPError is the server's own message."""
    with opened(url, json.dumps(body).encode()) as answer:
        return json.load(answer)


def get(url: str) -> Any:
    with opened(url) as answer:
        return json.load(answer)


def events(url: str, body: object) -> Iterator[Any]:
    """Send JSON, and yield the JSON of each server-sent event in the answer."""
    with opened(url, json.dumps(body).encode()) as answer:
        for line in answer:
            data = line.removeprefix(b"data:").strip()
            if line.startswith(b"data:") and data != b"[DONE]":
                yield json.loads(data)


def opened(url: str, data: bytes | None = None, timeout: float | None = None, headers: Mapping[str, str] = {}) -> Any:
    """Send a request, and return its open answer. Any status but success raises HTTPError.

    A redirect raises too, since following it would take a key in the headers to wherever it points.
    """
    from urllib import error, request

    opener = request.OpenerDirector()
    is_local = _LOOPBACK.fullmatch(urlsplit(url).hostname or "")
    for handler in (
        request.ProxyHandler({} if is_local else None),  # None stands for the proxies of the environment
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


def chat_body(chat: Chat) -> dict[str, Any]:
    """Write a chat as OpenAI's clients do, with tool arguments as JSON text and the template's variables apart."""
    body = {}
    variables = json.loads(json.dumps(chat))  # a deep copy
    for key in ("messages", "tools", "add_generation_prompt"):
        if key in variables:
            body[key] = variables.pop(key)
    for message in body["messages"]:
        for call in message.get("tool_calls") or ():
            arguments = call.get("function", {}).get("arguments", "")
            if not isinstance(arguments, str):
                call["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False)
    if variables:
        body["chat_template_kwargs"] = variables
    return body


def completion_body(request: Request) -> dict[str, Any]:
    """Write a request for a greedy reply that is long enough for the request's script."""
    return chat_body(request["chat"]) | {"max_tokens": len(request["script"]) + _EXTRA_TOKENS, "temperature": 0}


def complete_chat(url: str, request: Request, **options: Any) -> tuple[Answer, list[Any]]:
    """Ask a server's chat endpoint. Return the answer, and the JSON of the response or of each streamed event."""
    address = f"{url}/v1/chat/completions"
    body = completion_body(request) | options
    try:
        if request["stream"]:
            responses = list(events(address, body | {"stream": True, "stream_options": {"include_usage": True}}))
        else:
            responses = [post(address, body)]
    except HTTPError as refusal:
        return {"error": f"HTTP {refusal.code}: {refusal.reason}"}, []
    return assemble_answer(responses), responses


def assemble_answer(responses: list[Any]) -> Answer:
    """Put one chat completion, or the events of a streamed one, together as a client does."""
    answer: Answer = {"content": "", "thought": ""}
    calls: dict[int, tuple[str, str]] = {}
    for response in responses:
        if response.get("error"):
            answer["error"] = error_text(response)
        usage = response.get("usage") or {}
        if usage.get("completion_tokens") is not None:
            answer["count"] = usage["completion_tokens"]
        for choice in response.get("choices") or ():
            message = choice.get("message") or choice.get("delta") or {}
            answer["content"] += message.get("content") or ""
            answer["thought"] += message.get("reasoning_content") or message.get("reasoning") or ""
            answer["finish"] = choice.get("finish_reason") or answer.get("finish", "")
            for position, call in enumerate(message.get("tool_calls") or ()):
                index = call.get("index", position) if "delta" in choice else position
                function = call.get("function") or {}
                name, arguments = calls.get(index, ("", ""))
                calls[index] = name + (function.get("name") or ""), arguments + (function.get("arguments") or "")
    answer["calls"] = list(calls.values())
    return answer
