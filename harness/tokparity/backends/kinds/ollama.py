"""A GGUF through a private `ollama serve`, with the release's Modelfile or else the template that Ollama picks."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from tokparity.backends import protocol, web
from tokparity.backends.kind import Capability, Kind, StopSetting, StopTokens
from tokparity.backends.protocol import Answer, Chat, Description, Engine, Ids, Prompt, Reply, Request, Source
from tokparity.backends.runtimes import Server
from tokparity.backends.web import ask, chat_body
from tokparity.core.text import listing, quote

_ENVIRONMENT = {
    "HOME": "{scratch}", "TMPDIR": "{scratch}", "OLLAMA_MODELS": "{scratch}/models", "OLLAMA_HOST": "127.0.0.1:{port}",
    "OLLAMA_NO_CLOUD": "1",
}  # fmt: skip


def _stop_parameters(stops: StopTokens) -> str:
    """Write a Modelfile's stop lines. A backslash escapes nothing there, so each text stands as it is."""
    lines = [f'PARAMETER stop "{text}"' for text in stops.texts.values()]
    in_gguf = (stops.eos,) if stops.in_gguf is None else stops.in_gguf
    missed = [quote(text) for token_id, text in stops.texts.items() if token_id in stops.special.difference(in_gguf)]
    if missed:
        lines += [
            f"# Since Ollama 0.30 no stop string sees a special token, so the GGUF must stop at {listing(missed)}.",
            "# `tokparity fix` with that GGUF sets its stop ids.",
        ]
    return "\n".join(lines)


KIND = Kind(
    name="ollama",
    title="Ollama",
    target=f"{__name__}:Ollama",
    reads="gguf-modelfile",
    can=Capability.GENERATE | Capability.RENDER | Capability.ANSWER,
    runtime=Server(
        ("ollama", "serve"),
        version=("ollama", "--version"),
        ready="/api/version",
        environment=_ENVIRONMENT,
        ignores=("OLLAMA_", "LLAMA_"),
    ),
    install="put ollama on the PATH",
    limits="runs only when named, on a GGUF",
    family="llama_cpp",
    reads_eot=True,
    tokenizes=False,
    description="The model's GGUF in Ollama, with its Modelfile if it has one.",
    order=100,
    is_deployed=True,
    stop_setting=StopSetting(_stop_parameters, "In the Modelfile"),
)
# Ollama 0.24 runs these on an engine of its own, which has another stop rule than llama.cpp. No call tells which.
_ON_ITS_OWN_ENGINE = (
    "deepseek2", "deepseekocr", "gemma3", "gemma3n", "gemma4", "glm4moelite", "glmocr", "gpt-oss", "gptoss", "laguna",
    "lfm2", "lfm2moe", "llama4", "mistral3", "mllama", "nemotron_h", "nemotron_h_moe", "nemotron_h_omni", "olmo3",
    "qwen25vl", "qwen3", "qwen35", "qwen35moe", "qwen3moe", "qwen3next", "qwen3vl", "qwen3vlmoe",
)  # fmt: skip
_PROBE, _OPTIONS = "probe", {"num_ctx": 8192, "num_thread": 1, "num_gpu": 0, "temperature": 0}
_BARE, _WORD = "{{ .Prompt }}", "x"
_HIDES_SPECIAL_TOKENS = (0, 30)  # from its stop strings, as the llama-server that it runs does
_NAMED = re.compile(r"^(RENDERER|PARSER) (\S+)$", re.MULTILINE)
_WHY = re.compile(r"error loading model.*|^(?:SIG[A-Z]+|panic): .*", re.MULTILINE)


def _settings(source: Source) -> Any:
    return json.loads(Path(source["path"]).with_name("settings.json").read_bytes())


def _printable_ascii(text: str) -> str:
    """Ollama spoils a token that is part of a character, and tokenizers differ on a first space."""
    return re.sub("[^!-~]", "", text)


class Ollama(Engine):
    @classmethod
    def environment(cls, source: Source) -> dict[str, str]:
        return {"OLLAMA_NEW_ENGINE": "1"} if _settings(source)["architecture"] in _ON_ITS_OWN_ENGINE else {}

    def __init__(self, source: Source) -> None:
        self.url, self.log, self.settings = source["url"], Path(source["log"]), _settings(source)
        architecture, tokenizer = self.settings["architecture"], self.settings["tokenizer"]
        if architecture in _ON_ITS_OWN_ENGINE and tokenizer not in ("gpt2", "llama"):
            problem = f"Ollama runs {architecture} on its own engine"
            raise protocol.UnsupportedError(f"{problem}, where the test model cannot have a {tokenizer} tokenizer")
        path, request = Path(source["path"]), self.settings["create"]
        # The probe is always a Llama, so it is given what Ollama picks for the real architecture.
        picked = self._create("picked", path.with_name("import.gguf"), request)
        named = {name.lower(): value for name, value in _NAMED.findall(picked["modelfile"])}
        self.stop_strings = request.get("parameters", {}).get("stop") or [
            json.loads(text) for text in re.findall(r'(?m)^stop +(".*")$', picked.get("parameters", ""))
        ]
        if architecture == "gemma4" and self.settings["eot"]:  # the only one there that reads this key
            self.stop_strings.append(self.settings["eot"])
        own = {
            "parameters": _OPTIONS | {"stop": self.stop_strings},
            "info": {"model_family": picked["details"]["family"]},
        }
        self.shown, self.named = self._create(_PROBE, path, request | named | own), named

    def describe(self) -> Description:
        try:
            prompt = self.render({"messages": [{"role": "user", "content": _WORD}], "add_generation_prompt": True})
        except HTTPError as refusal:  # of a model that does not load, it may name only the blob
            told = _WHY.search(self.log.read_text(errors="replace"))
            raise RuntimeError(told[0] if told else refusal.reason) from None
        is_bare = "renderer" not in self.named and self.shown.get("template", _BARE).strip() == _BARE
        description: Description = {
            "prompts_as_text": True,
            "own_template": {
                "is_bare": is_bare and prompt.strip().endswith(_WORD),
                "has_parser": "parser" in self.named,
                "has_calls": "tools" in self.shown["capabilities"],
                "has_thoughts": "thinking" in self.shown["capabilities"],
            },
        }
        log, markers = self.log.read_text(errors="replace"), self.settings["markers"]
        version = tuple(map(int, re.findall(r"\d+", web.get(f"{self.url}/api/version")["version"])))
        if version >= _HIDES_SPECIAL_TOKENS:
            markers = {text: token_id for text, token_id in markers.items() if token_id not in self.settings["special"]}
        description["reads_eot"] = "--ollama-engine --model" not in log
        if ids := re.findall(r"EOG token += (\d+)", log) if description["reads_eot"] else self.settings["eos"]:
            by_text = (markers[text] for text in markers if any(stop in text for stop in self.stop_strings))
            description["stops"] = sorted({*map(int, ids), *by_text})
        return description

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        """A reply's context is the ids of its prompt and its text, and an empty stop string leaves no text."""
        answers = (self._post("generate", prompt=text, template=_BARE, options={"stop": [""]}) for text in texts)
        return [tuple(answer.get("context", ())) for answer in answers]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        body = {"prompt": _WORD, "template": _BARE, "_debug_render_only": True}
        answers = (self._post("generate", context=ids, **body) for ids in sequences)
        return [answer["_debug_info"]["rendered_template"].removesuffix(_WORD) for answer in answers]

    def render(self, chat: Chat) -> str:
        if (chat["messages"][-1]["role"] != "assistant") != bool(chat.get("add_generation_prompt")):
            raise protocol.UnsupportedError("Ollama opens a reply exactly when the last message is not one")
        body: Any = chat_body(chat) | self._options(chat) | {"_debug_render_only": True}
        for message in body["messages"]:  # the only field in which it takes a thought
            message.setdefault("reasoning", message.get("reasoning_content") or message.get("thinking") or "")
        return str(web.post(f"{self.url}/v1/chat/completions", body)["_debug_info"]["rendered_template"])

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        texts = self.decode([prompt["ids"] for prompt in prompts], False)
        return [self._reply(text, one["script"], one["limit"]) for text, one in zip(texts, prompts, strict=True)]

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        return list(map(self._answer, requests))

    def _reply(self, prompt: str, script: Ids, limit: int) -> Reply:
        body = {"model": _PROBE, "prompt": prompt, "raw": True, "logprobs": True, "options": {"num_predict": limit}}
        with web.opened(f"{self.url}/api/generate", json.dumps(body).encode()) as stream:
            events = list(map(json.loads, stream))
        if not events[-1].get("done"):
            raise RuntimeError(web.error_text(events[-1]))
        told = [item["token"] for event in events for item in event.get("logprobs", ())]
        ids = self._sampled(script, events[-1]["eval_count"], told)
        return {"ids": ids, "chunks": [event["response"] for event in events]}

    def _answer(self, request: Request) -> Answer:
        is_whole = not request["stream"]
        answer, pieces = ask(self.url, request, logprobs=is_whole, **self._options(request["chat"]))
        if is_whole and "count" in answer:
            told = [item["token"] for item in (pieces[0]["choices"][0].get("logprobs") or {}).get("content") or ()]
            ids = self._sampled(request["script"], answer["count"], told)
            answer["ids"] = ids if len(ids) == answer["count"] else ()
        return answer

    def _sampled(self, script: Ids, count: int, told: list[str]) -> Ids:
        """Ollama tells the number of tokens, and the text of each but the stop and those that a parser takes."""
        ids = script[:count]
        within = max(0, len(told) - (count - len(ids)))
        in_order = "".join(f"(?>.*?{re.escape(_printable_ascii(token))})" for token in told[:within])
        if not re.match(in_order, _printable_ascii(self.decode([ids], False)[0])):
            ids, within = (), 0
        return (*ids, *(self.encode([rest], False)[0] if (rest := "".join(told[within:])) else ()))

    def _options(self, chat: Chat) -> dict[str, Any]:
        """A model that can think does, unless it is told not to."""
        is_off = any(value is False and re.search("thinking|reasoning", name) for name, value in chat.items())
        return {"model": _PROBE, **({"reasoning_effort": "none"} if is_off else {})}

    def _create(self, name: str, path: Path, request: dict[str, Any]) -> Any:
        digest = f"sha256:{hashlib.sha256(data := path.read_bytes()).hexdigest()}"
        web.opened(f"{self.url}/api/blobs/{digest}", data).close()
        self._post("create", model=name, files={"model.gguf": digest}, **request)
        return self._post("show", model=name)

    def _post(self, path: str, **body: Any) -> Any:
        return web.post(f"{self.url}/api/{path}", {"model": _PROBE, "stream": False} | body)
