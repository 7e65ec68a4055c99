"""A running OpenAI-compatible server. It has no `encode`, so no suite that works in bulk can reach it."""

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
    root_url,
)
from tokparity.backends.kind import Capability, Kind
from tokparity.backends.protocol import Answer, Chat, Description, Engine, Ids, ServerTokens
from tokparity.backends.runtimes import Endpoint
from tokparity.backends.web import chat_body, joined
from tokparity.core.text import listing

KIND = Kind(
    name="endpoint",
    title="the endpoint",
    target=f"{__name__}:Live",
    reads="no-files",
    can=Capability.LIVE,
    tokenizes=False,
    heading="endpoint",
    description="A running server.",
    order=2000,
    is_deployed=True,
)
_CHAT = "/v1/chat/completions"


def kind_at(url: str, served: str | None, names: tuple[str, ...]) -> Kind:
    """`served` is the server's name for the model. If the user gave none, it may be one of `names`."""
    settings = (("key", api_key()), ("served", served), ("names", names))
    return replace(KIND, runtime=Endpoint(root_url(url), version="", settings=settings))


class Live(Engine):
    def __init__(self, source: Any) -> None:
        self.server, self.absent = Deployment(source["url"], source["key"]), set[str]()
        self.name = self._chosen(self._listed(), source["served"], source["names"])
        # Some servers list their models for anyone, and a gateway lists those that are down.
        greeting = self._counted(_CHAT, messages=[{"role": "user", "content": "Hello"}])
        if "error" in greeting and "error" in self.text_counted("Hello"):
            raise DeploymentError(greeting["error"])

    def describe(self) -> Description:
        return {"build": self.server.shown(self.name)}

    def text_seen(self, text: str) -> ServerTokens:
        ids = self._tokenize(text, wrap=False)
        return {} if ids is None else {"ids": ids}

    def text_counted(self, text: str) -> ServerTokens:
        return self._counted("/v1/completions", prompt=text)

    def chat_seen(self, chat: Chat) -> ServerTokens:
        """llama-server tells the prompt and vLLM its ids. Any other may tell how many it has."""
        body = chat_body(chat)
        prompt = self._offered("prompt", "/apply-template", body, lambda value: isinstance(value, str))
        if prompt and (ids := self._tokenize(prompt, wrap=True)):
            return {"prompt": prompt, "ids": ids}
        if ids := self._offered("tokens", "/tokenize", body, _are_ids, way="chat"):
            return {"ids": tuple(ids)}
        return self.chat_counted(chat)

    def chat_counted(self, chat: Chat) -> ServerTokens:
        return self._counted(_CHAT, **_request(chat))

    def reply(self, chat: Chat, limit: int) -> Answer:
        body = _request(chat) | {"max_tokens": limit, "temperature": 0}
        try:
            completion = self._post(_CHAT, **body, logprobs=True)
        except RequestRefusedError:
            completion = self._post(_CHAT, **body)
        answer = joined([completion])
        choices = completion.get("choices") or [{}]
        steps = (choices[0].get("logprobs") or {}).get("content") or []
        if steps and all("id" in step for step in steps):
            answer["ids"] = tuple(step["id"] for step in steps)
        elif len(steps) >= answer.get("count", 0) - 1 and all(step.get("token") for step in steps[:-1]):
            answer["tokens"] = [step.get("token", "") for step in steps]
        return answer

    def _listed(self) -> list[str]:
        way_out = "Give the URL of a running OpenAI-compatible server."
        try:
            models = self.server.ask("/v1/models").get("data")
        except RequestRefusedError as refusal:
            raise DeploymentError(f"{str(refusal).rstrip('.')}. {way_out}") from None
        with suppress(TypeError, KeyError):
            if names := [str(model["id"]) for model in models or ()]:
                return names
        raise DeploymentError(f"{self.server.url}/v1/models lists no model. {way_out}")

    def _chosen(self, listed: list[str], served: str | None, names: tuple[str, ...]) -> str:
        if served:
            choices = [[name for name in listed if name == served]]
        else:
            alike = [name for name in listed if _stem(name) in map(_stem, names)]
            choices = [listed, [name for name in listed if name in names], alike]
        if found := next((choice for choice in choices if len(choice) == 1), None):
            return found[0]
        problem = f'does not serve "{served}"' if served else "serves several models, and it is unclear which this is"
        shown = listing(map(self.server.shown, listed), limit=5)
        raise DeploymentError(f"{self.server.url} {problem}. Give --endpoint-model with one of: {shown}")

    def _tokenize(self, text: str, *, wrap: bool) -> Ids | None:
        body = {"content": text, "add_special": wrap, "prompt": text, "add_special_tokens": wrap}  # each in its words
        ids = self._offered("tokens", "/tokenize", body, _are_ids)
        return tuple(ids) if ids else None

    def _offered(self, key: str, path: str, body: dict[str, Any], fits: Callable[[Any], bool], way: str = "") -> Any:
        """By a route outside OpenAI's, which a gateway may bar. One that fails is not tried again."""
        if path + way not in self.absent:
            with suppress(RequestRefusedError, KeyRefusedError):
                if (value := self._post(path, **body).get(key)) and fits(value):
                    return value
            self.absent.add(path + way)
        return None

    def _counted(self, path: str, **body: Any) -> ServerTokens:
        try:
            count = (self._post(path, **body, max_tokens=1).get("usage") or {}).get("prompt_tokens")
        except RequestRefusedError as refusal:
            return {"error": str(refusal)}
        return {"count": count} if isinstance(count, int) and count > 0 else {}

    def _post(self, path: str, **body: Any) -> dict[str, Any]:
        return self.server.ask(path, {"model": self.name, **body})


def _request(chat: Chat) -> dict[str, Any]:
    """Strict servers refuse keys that OpenAI's API lacks."""
    return {key: value for key, value in chat_body(chat).items() if key != "add_generation_prompt"}


def _are_ids(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, int) and 0 <= item < 2**31 for item in value)


def _stem(name: str) -> str:
    return re.sub(r".*/|(\.gguf|:latest)\Z", "", name.rstrip("/").lower())
