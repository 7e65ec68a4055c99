"""A GGUF through llama.cpp's server, with its own Jinja, loop and parsers."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any
from urllib.error import HTTPError

from tokparity.backends import web
from tokparity.backends.kind import EVERYTHING, Capability, Kind, StopSetting, StopTokens
from tokparity.backends.protocol import Answer, Chat, Description, Engine, Ids, Prompt, Reply, Request, Source
from tokparity.backends.runtimes import Server
from tokparity.backends.web import ask, chat_body
from tokparity.core.text import quote

_COMMAND = (
    "llama-server", "--model", "{path}", "--host", "127.0.0.1", "--port", "{port}", "--ctx-size", "8192",
    "--parallel", "1", "--threads", "1", "--gpu-layers", "0", "--fit", "off", "--cache-ram", "0", "--jinja",
    "--no-warmup", "--no-webui", "--offline", "--no-log-prefix", "--no-log-timestamps",
    "--no-prefill-assistant",  # or a chat that ends with a reply would lose its last marker
)  # fmt: skip
_SERVER = Server(
    _COMMAND, version=("llama-server", "--version"), ignores=("LLAMA_",), environment={"LLAMA_CACHE": "{scratch}"},
    on_a_probe=("--verbosity", "10"),  # or a chat's answer does not tell which tokens were sampled
)  # fmt: skip
_SPARE_STOP_KEYS = ("tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id")


def _stop_flags(stops: StopTokens) -> str:
    """Override the GGUF's spare stop keys, since llama.cpp's stop strings never see a special token.

    The EOS key is left alone, because the chat template is given that token.
    """
    turn_end, *others = stops.texts
    ids = [token_id for token_id in others if token_id != stops.eos]
    if stops.in_gguf is None or turn_end != stops.eos or not ids:
        ids.insert(0, turn_end)
    overrides = [f"{key}=int:{token_id}" for key, token_id in zip(_SPARE_STOP_KEYS, ids, strict=False)]
    flags = f"--override-kv {','.join(overrides)}"
    if left_over := [quote(stops.texts[token_id]) for token_id in ids[len(overrides) :]]:
        flags += f"\n# No key is left for {', '.join(left_over)}."
    return flags


KIND = Kind(
    name="llama-server",
    title="llama-server",
    target=f"{__name__}:LlamaServer",
    reads="gguf-model",
    can=EVERYTHING | Capability.RENDER | Capability.ANSWER,
    runtime=_SERVER,
    install="put llama-server on the PATH (it is in the llama.cpp package of Homebrew and of conda-forge)",
    limits="runs only when named, on a GGUF",
    family="llama_cpp",
    reads_eot=True,
    description="The model's GGUF in llama.cpp's own server, with its template engine and parsers.",
    order=90,
    is_deployed=True,
    stop_setting=StopSetting(_stop_flags),
    start="llama-server --model {gguf} --jinja",
)
# It gets the library's checks under the library's names, so that `known:` and a baseline hold with either.
FOR_THE_LIBRARY = replace(
    KIND, name="gguf", title="llama.cpp", target=f"{__name__}:AsLibrary", can=EVERYTHING, distribution="llama-server",
    # With the GGUF's template, one that its Jinja refuses would keep the tokenizer from being checked.
    runtime=replace(_SERVER, command=(*_COMMAND, "--chat-template", "chatml"), on_a_probe=()),
    limits="runs on a GGUF, in place of llama-cpp-python", by_default=True,
    description="The model's GGUF in llama.cpp's tokenizer and stop rule.", order=60,
)  # fmt: skip
_BETWEEN = -1  # /tokenize passes a number through, so many texts can share a request


def _bytes(piece: str | list[int]) -> bytes:
    return piece.encode() if isinstance(piece, str) else bytes(piece)


class LlamaServer(Engine):
    def __init__(self, source: Source) -> None:
        self.url = source["url"]
        self.properties = web.get(f"{self.url}/props")
        self.size = web.get(f"{self.url}/v1/models")["data"][0]["meta"]["n_vocab"]

    def describe(self) -> Description:
        # It answers ignore_eos by ruling out each token that ends a reply.
        answer = self._post("completion", prompt=[0], n_predict=0, ignore_eos=True)
        texts = {role: self.properties[f"{role}_token"] for role in ("bos", "eos")}
        roles = dict(zip(texts, self.encode(list(texts.values()), False), strict=True))
        return {
            "size": self.size,
            "stops": [bias["token"] for bias in answer["generation_settings"]["logit_bias"]],
            "roles": {role: ids[0] for role, ids in roles.items() if len(ids) == 1},
            "always_shows_special": True,
        }

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        if wrap:
            return [tuple(self._post("tokenize", content=text, add_special=True)["tokens"]) for text in texts]
        ids, start, results = self._tokenize([item for text in texts for item in (text, _BETWEEN)]), 0, []
        for _ in texts:
            results.append(tuple(ids[start : (end := ids.index(_BETWEEN, start))]))
            start = end + 1
        return results

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        """/detokenize joins the same pieces, and takes one sequence a request."""
        known = [[token_id for token_id in ids if token_id < self.size] for ids in sequences]
        pieces = iter(self._tokenize([token_id for ids in known for token_id in ids], with_pieces=True))
        return [b"".join(_bytes(next(pieces)["piece"]) for _ in ids).decode(errors="replace") for ids in known]

    def render(self, chat: Chat) -> str:
        try:
            return str(self._post("apply-template", **chat_body(chat))["prompt"])
        except HTTPError as refusal:  # the reason comes last, after an excerpt of the template
            line, reason = re.findall(r"line \d+", refusal.reason)[-1:], refusal.reason.strip().rpartition("\n")[2]
            raise RuntimeError(": ".join([*line, reason])) from None

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        return self.encode([rendered], True)[0]

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        return list(map(self._reply, prompts))

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        return list(map(self._answer, requests))

    def _reply(self, prompt: Prompt) -> Reply:
        body = {"prompt": prompt["ids"], "n_predict": prompt["limit"], "temperature": 0, "return_tokens": True}
        # A stream leaves out the ids of a character that is not yet whole.
        chunks = [event["content"] for event in web.events(f"{self.url}/completion", body | {"stream": True})]
        return {"ids": tuple(self._post("completion", **body)["tokens"]), "chunks": chunks}

    def _answer(self, request: Request) -> Answer:
        answer, pieces = ask(self.url, request, return_tokens=True, parallel_tool_calls=True)
        if not request["stream"] and pieces and "__verbose" in pieces[0]:
            answer["ids"] = tuple(pieces[0]["__verbose"]["tokens"])
        if self.properties.get("chat_template_caps", {}).get("supports_tool_calls") is False:
            answer["lacks_parser"] = "supports_tool_calls is false in its /props"
        return answer

    def _tokenize(self, content: list[Any], **options: Any) -> list[Any]:
        return list(self._post("tokenize", content=content, **options)["tokens"])

    def _post(self, path: str, **body: Any) -> Any:
        return web.post(f"{self.url}/{path}", body)


class AsLibrary(LlamaServer):
    """Its tokenizer and its loop. Chats come from Python's Jinja, as they do for llama-cpp-python."""

    def describe(self) -> Description:
        return super().describe() | {"build": "llama-server"}

    def render(self, chat: Chat) -> str:
        return Engine.render(self, chat)

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        bos = self.properties["bos_token"]
        adds_bos = self.encode([""], True)[0][:1] == self.encode([bos], False)[0]
        return super().encode_chat(chat, rendered.removeprefix(bos) if adds_bos else rendered)
