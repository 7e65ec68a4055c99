"""Talks to a running OpenAI-compatible server, which --endpoint names.

Its adapter has no `encode`, so no suite that works in bulk can flood the server. Checks call it through `Backend.live`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokparity.backends.deployment import (
    Deployment,
    DeploymentError,
    KeyRefusedError,
    RequestRefusedError,
    api_key,
    possible_bases,
    root_url,
)
from tokparity.backends.kind import Capability, Kind
from tokparity.backends.protocol import Answer, Chat, Description, Engine, Ids, ServerTokens
from tokparity.backends.runtimes import Endpoint
from tokparity.backends.web import assemble_answer, chat_body
from tokparity.core.text import listing

KIND = Kind(
    name="endpoint",
    title="the endpoint",
    target=f"{__name__}:LiveEndpoint",
    reads="no-files",
    can=Capability.LIVE,
    tokenizes=False,
    heading="endpoint",
    description="A running server.",
    order=2000,
    is_deployed=True,
)
_CHAT = "/chat/completions"


def kind_at(url: str, served: str | None, names: tuple[str, ...]) -> Kind:
    """Return the kind for the server at this URL.

    `served` is the server's name for the model, if the user gave it. Otherwise `names` are the likely ones.
    """
    settings = (("key", api_key()), ("served", served), ("names", names))
    return replace(KIND, runtime=Endpoint(root_url(url), version="", settings=settings))


class LiveEndpoint(Engine):
    """The adapter for a running server. It learns what it can from whichever routes the server offers."""

    def __init__(self, source: Any) -> None:
        self.server = Deployment(source["url"], source["key"])
        self.failed_routes: set[str] = set()
        self.base, listed = self._find_models()
        self.name = self._choose_model(listed, source["served"], source["names"])
        # Try a real request, since some servers list their models for anyone, and a gateway lists those that are down.
        greeting = self._count_tokens(_CHAT, messages=[{"role": "user", "content": "Hello"}])
        if "error" in greeting and "error" in self.text_counted("Hello"):
            raise DeploymentError(greeting["error"])

    def describe(self) -> Description:
        return {"build": self.server.safe_line(self.name)}

    def tokenize_text(self, text: str) -> ServerTokens:
        """Get a text's ids, if the server has a route for that."""
        ids = self._tokenize(text, wrap=False)
        return {} if ids is None else {"ids": ids}

    def text_counted(self, text: str) -> ServerTokens:
        """Get the number of a text's tokens, from the usage of a completion."""
        return self._count_tokens("/completions", prompt=text)

    def tokenize_chat(self, chat: Chat) -> ServerTokens:
        """Get all that the server tells of a chat: llama-server gives its prompt, vLLM its ids, and others a count."""
        body = chat_body(chat)
        prompt = self._try_route("/apply-template", body, "prompt", lambda value: isinstance(value, str))
        if prompt and (ids := self._tokenize(prompt, wrap=True)):
            return {"prompt": prompt, "ids": ids}
        if ids := self._try_route("/tokenize", body, "tokens", _are_ids, variant="chat"):
            return {"ids": tuple(ids)}
        return self.chat_counted(chat)

    def chat_counted(self, chat: Chat) -> ServerTokens:
        """Get the number of a chat's tokens, from the usage of a chat completion."""
        return self._count_tokens(_CHAT, **_strict_body(chat))

    def reply(self, limit: int, chat: Chat) -> Answer:
        """Get a greedy reply of at most `limit` tokens, with its ids or tokens if the log probabilities show them."""
        body = _strict_body(chat) | {"max_tokens": limit, "temperature": 0}
        try:
            completion = self._post(_CHAT, **body, logprobs=True)
        except RequestRefusedError:
            try:
                completion = self._post(_CHAT, **body)
            except RequestRefusedError as refusal:
                return {"error": str(refusal)}
        answer = assemble_answer([completion])
        choices = completion.get("choices") or [{}]
        steps = (choices[0].get("logprobs") or {}).get("content") or []
        if steps and all("id" in step for step in steps):
            answer["ids"] = tuple(step["id"] for step in steps)
        elif len(steps) >= answer.get("count", 0) - 1 and all(step.get("token") for step in steps[:-1]):
            # The stop token may be left out or have no text, but every token before it is there.
            answer["tokens"] = [step.get("token", "") for step in steps]
        return answer

    def forced_call(self, limit: int, stream: bool, chat: Chat) -> Answer:
        """Get a greedy reply that must call the chat's one tool. Some servers know only one way to ask for that."""
        body = {"model": self.name, "max_tokens": limit, "temperature": 0, **_strict_body(chat)}
        by_name = {"type": "function", "function": {"name": chat["tools"][0]["function"]["name"]}}
        address = self.base + _CHAT
        refusals = []
        for choice in ("required", by_name):
            body["tool_choice"] = choice
            try:
                responses = self.server.ask_for_stream(address, body) if stream else [self.server.ask(address, body)]
                return assemble_answer(responses)
            except RequestRefusedError as refusal:
                refusals.append(refusal)
        return {"error": str(refusals[0]), "error_type": type(refusals[0]).__name__}

    def _find_models(self) -> tuple[str, list[str]]:
        """Return the URL under which OpenAI's routes lie, and the names of the models that are listed there."""
        problems = []
        for base in possible_bases(self.server.url):
            try:
                models = self.server.ask(f"{base}/models").get("data")
            except RequestRefusedError as refusal:
                problems.append(str(refusal).rstrip("."))
                continue
            with suppress(TypeError, KeyError):
                if names := [str(model["id"]) for model in models or ()]:
                    return base, names
            problems.append(f"{base}/models lists no model")
        raise DeploymentError(f"{problems[0]}. Give the URL of a running OpenAI-compatible server.")

    def _choose_model(self, listed: list[str], served: str | None, names: tuple[str, ...]) -> str:
        """Pick the model that the user named, else the server's only one, else the only one with a likely name."""
        if served:
            candidates = [[name for name in listed if name == served]]
        else:
            same_name = [name for name in listed if name in names]
            similar_name = [name for name in listed if _short_name(name) in map(_short_name, names)]
            candidates = [listed, same_name, similar_name]
        for models in candidates:
            if len(models) == 1:
                return models[0]
        problem = f'does not serve "{served}"' if served else "serves several models, and it is unclear which this is"
        choices = listing(map(self.server.safe_line, listed), limit=5)
        raise DeploymentError(f"{self.server.url} {problem}. Give --endpoint-model with one of: {choices}")

    def _tokenize(self, text: str, *, wrap: bool) -> Ids | None:
        for_llama_server = {"content": text, "add_special": wrap}
        for_vllm = {"prompt": text, "add_special_tokens": wrap}
        ids = self._try_route("/tokenize", for_llama_server | for_vllm, "tokens", _are_ids)
        return tuple(ids) if ids else None

    def _try_route(
        self, path: str, body: dict[str, Any], key: str, is_valid: Callable[[Any], bool], variant: str = ""
    ) -> Any:
        """Return one key of the answer from a route outside OpenAI's API, or None. A gateway may bar such a route.

        A route that has failed is not tried again. `variant` tells apart two uses of the same path.
        """
        route = path + variant
        if route in self.failed_routes:
            return None
        with suppress(RequestRefusedError, KeyRefusedError):
            value = self.server.ask(self.base.removesuffix("/v1") + path, {"model": self.name, **body}).get(key)
            if value and is_valid(value):
                return value
        self.failed_routes.add(route)
        return None

    def _count_tokens(self, path: str, **body: Any) -> ServerTokens:
        try:
            usage = self._post(path, **body, max_tokens=1).get("usage") or {}
        except RequestRefusedError as refusal:
            return {"error": str(refusal)}
        count = usage.get("prompt_tokens")
        return {"count": count} if isinstance(count, int) and count > 0 else {}

    def _post(self, path: str, **body: Any) -> dict[str, Any]:
        return self.server.ask(self.base + path, {"model": self.name, **body})


def _strict_body(chat: Chat) -> dict[str, Any]:
    """Write a chat without add_generation_prompt, since strict servers refuse keys that OpenAI's API lacks."""
    return {key: value for key, value in chat_body(chat).items() if key != "add_generation_prompt"}


def _are_ids(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(number, int) and 0 <= number < 2**31 for number in value)


def _short_name(name: str) -> str:
    """Reduce a model's name to lower case, without its owner or folder and without ".gguf" or ":latest"."""
    return re.sub(r".*/|(\.gguf|:latest)\Z", "", name.rstrip("/").lower())
