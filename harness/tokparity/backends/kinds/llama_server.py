"""Runs a GGUF in llama.cpp's server, with the server's own Jinja, generation loop and parsers."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from tokparity.backends import web
from tokparity.backends.kind import EVERYTHING, Capability, Kind, StopSetting, StopTokens
from tokparity.backends.protocol import (
    Answer,
    Chat,
    Description,
    Engine,
    Ids,
    MissingLibraryError,
    Prompt,
    Reply,
    Request,
    Source,
)
from tokparity.backends.runtimes import Server
from tokparity.core.text import quote

_COMMAND = (
    "llama-server",
    *("--model", "{path}", "--host", "127.0.0.1", "--port", "{port}", "--jinja"),
    *("--ctx-size", "8192", "--parallel", "1", "--threads", "1", "--gpu-layers", "0", "--fit", "off"),
    *("--cache-ram", "0", "--no-warmup", "--no-webui", "--offline", "--no-log-prefix", "--no-log-timestamps"),
    "--no-prefill-assistant",  # otherwise a chat that ends with a reply would lose its end-of-turn token
)
_SERVER = Server(
    _COMMAND,
    version=("llama-server", "--version"),
    ignores=("LLAMA_",),
    environment={"LLAMA_CACHE": "{scratch}", "XDG_CONFIG_HOME": "{scratch}"},  # the user's config.ini is under that
    reads_files=(
        *(f"{folder}/lib{name}*" for folder in (".", "../lib", "../lib64") for name in ("llama", "ggml")),
        "/etc/llama.cpp/config.ini",
    ),
    on_a_probe=("--verbosity", "10"),  # otherwise a chat's answer does not say which tokens were sampled
)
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
    left_over = [quote(stops.texts[token_id]) for token_id in ids[len(overrides) :]]
    if left_over:
        flags += f"\n# No key is left for {', '.join(left_over)}."
    return flags


KIND = Kind(
    name="llama-server",
    title="llama-server",
    target=f"{__name__}:LlamaServer",
    reads="gguf-model",
    can=EVERYTHING | Capability.RENDER | Capability.ANSWER,
    runtime=_SERVER,
    supported="from build 9222 to commit f5e6915c2",
    install="put llama-server on the PATH (it is in the llama.cpp package of Homebrew and of conda-forge)",
    limits="runs only when named, on a GGUF",
    family="llama_cpp",
    reads_eot=True,
    description="The model's GGUF in llama.cpp's own server, with its template engine and parsers.",
    order=90,
    is_deployed=True,
    stop_setting=StopSetting(_stop_flags),
    start="llama-server --model {gguf} --jinja",
    start_from_hub="llama-server --hf-repo {repo} --hf-file {file} --jinja",
)
# Where llama-cpp-python is missing, the server fills its column. It gets the same checks under the same names, so
# that `known:` entries and baselines hold with either.
FOR_THE_LIBRARY = replace(
    KIND,
    name="gguf",
    title="llama.cpp",
    target=f"{__name__}:LlamaServerAsLibrary",
    weights_target="tokparity.backends.kinds.llama_cpp:LlamaCppWeights",  # so those checks ask for the library
    can=EVERYTHING,
    distribution="llama-server",
    # The GGUF's template is replaced, since one that the server refuses would keep the tokenizer from being checked.
    runtime=replace(_SERVER, command=(*_COMMAND, "--chat-template", "chatml"), on_a_probe=()),
    limits="runs on a GGUF, in place of llama-cpp-python",
    by_default=True,
    description="The model's GGUF in llama.cpp's tokenizer and stop rule.",
    order=60,
)
_CONFIG_FILE = re.compile("using config file: (.*)")  # no option keeps it from reading the one in /etc
_SEPARATOR = -1  # /tokenize passes a number through unchanged, so many texts can share one request


def _piece_bytes(piece: str | list[int]) -> bytes:
    """The server gives a piece that is not valid UTF-8 as a list of bytes."""
    return piece.encode() if isinstance(piece, str) else bytes(piece)


class LlamaServer(Engine):
    """The adapter for llama-server, which talks to it over HTTP."""

    def __init__(self, source: Source) -> None:
        self.url = source["url"]
        if applied := _CONFIG_FILE.search(Path(source["log"]).read_text(errors="replace")):
            problem = f"llama-server applies the settings in {applied[1]}, which could change its results"
            raise MissingLibraryError(f"{problem}: move them to ~/.config/llama.cpp/config.ini")
        self.properties = web.get(f"{self.url}/props")
        self.size = web.get(f"{self.url}/v1/models")["data"][0]["meta"]["n_vocab"]

    def describe(self) -> Description:
        # ignore_eos makes the server list a logit bias against each token that ends a reply.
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
        all_ids = self._tokenize([part for text in texts for part in (text, _SEPARATOR)])
        results = []
        start = 0
        for _ in texts:
            end = all_ids.index(_SEPARATOR, start)
            results.append(tuple(all_ids[start:end]))
            start = end + 1
        return results

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        """Get all the pieces in one request. /detokenize joins the same pieces, but takes one sequence at a time."""
        known = [[token_id for token_id in ids if token_id < self.size] for ids in sequences]
        tokens = self._tokenize([token_id for ids in known for token_id in ids], with_pieces=True)
        pieces = (_piece_bytes(token["piece"]) for token in tokens)
        return [b"".join(next(pieces) for _ in ids).decode(errors="replace") for ids in known]

    def render(self, chat: Chat) -> str:
        try:
            return str(self._post("apply-template", **web.chat_body(chat))["prompt"])
        except HTTPError as refusal:
            # The message has line numbers and an excerpt of the template, and ends with the reason.
            line_numbers = re.findall(r"line \d+", refusal.reason)
            reason = refusal.reason.strip().rpartition("\n")[2]
            raise RuntimeError(f"{line_numbers[-1]}: {reason}" if line_numbers else reason) from None

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        return self.encode([rendered], True)[0]

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        return [self._reply(prompt) for prompt in prompts]

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        return [self._answer(request) for request in requests]

    def _reply(self, prompt: Prompt) -> Reply:
        """Generate twice, since a stream leaves out the ids of a character that is not yet whole."""
        body = {"prompt": prompt["ids"], "n_predict": prompt["limit"], "temperature": 0, "return_tokens": True}
        chunks = [event["content"] for event in web.events(f"{self.url}/completion", body | {"stream": True})]
        return {"ids": tuple(self._post("completion", **body)["tokens"]), "chunks": chunks}

    def _answer(self, request: Request) -> Answer:
        answer, responses = web.complete_chat(self.url, request, return_tokens=True, parallel_tool_calls=True)
        if not request["stream"] and responses and "__verbose" in responses[0]:
            answer["ids"] = tuple(responses[0]["__verbose"]["tokens"])
        if self.properties.get("chat_template_caps", {}).get("supports_tool_calls") is False:
            answer["lacks_parser"] = "supports_tool_calls is false in its /props"
        return answer

    def _tokenize(self, content: list[Any], **options: Any) -> list[Any]:
        return list(self._post("tokenize", content=content, **options)["tokens"])

    def _post(self, path: str, **body: Any) -> Any:
        return web.post(f"{self.url}/{path}", body)


class LlamaServerAsLibrary(LlamaServer):
    """Uses only the server's tokenizer and loop. Python's Jinja renders the chats, as it does for llama-cpp-python."""

    def describe(self) -> Description:
        return super().describe() | {"build": "llama-server"}

    def render(self, chat: Chat) -> str:
        return Engine.render(self, chat)  # this raises UnsupportedError

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        """Drop the template's BOS if the GGUF adds one, as the server does with a prompt that it has rendered."""
        bos = self.properties["bos_token"]
        adds_bos = self.encode([""], True)[0][:1] == self.encode([bos], False)[0]
        return super().encode_chat(chat, rendered.removeprefix(bos) if adds_bos else rendered)
