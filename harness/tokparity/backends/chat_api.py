"""OpenAI's chat endpoint, as every server offers it."""

from __future__ import annotations

import json
from typing import Any
from urllib.error import HTTPError

from tokparity.backends import web
from tokparity.backends.protocol import Answer, Chat, Request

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
        pieces = list(web.events(address, body | streamed)) if request["stream"] else [web.post(address, body)]
    except HTTPError as refusal:
        return {"error": f"HTTP {refusal.code}: {refusal.reason}"}, []
    return joined(pieces), pieces


def joined(pieces: list[Any]) -> Answer:
    """As a client puts deltas together."""
    answer: Answer = {"content": "", "thought": ""}
    calls: dict[int, tuple[str, str]] = {}
    for piece in pieces:
        if "error" in piece:
            answer["error"] = web.error_text(piece)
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
