"""Runs a GGUF in a private `ollama serve`, with the release's Modelfile or else the template that Ollama picks."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from tokparity.backends import web
from tokparity.backends.kind import Capability, Kind, StopSetting, StopTokens, version_numbers
from tokparity.backends.protocol import (
    Answer,
    Chat,
    Description,
    Engine,
    Ids,
    Prompt,
    Reply,
    Request,
    Source,
    UnsupportedError,
)
from tokparity.backends.runtimes import Server
from tokparity.core.text import listing, quote

# From this version on, Ollama runs every GGUF in llama-server. It may then use the GGUF's Jinja template, and its stop
# strings see no special token.
_RUNS_LLAMA_SERVER = (0, 30)
_ENVIRONMENT = {
    "HOME": "{scratch}",
    "TMPDIR": "{scratch}",
    "OLLAMA_MODELS": "{scratch}/models",
    "OLLAMA_HOST": "127.0.0.1:{port}",
    "OLLAMA_NO_CLOUD": "1",
}


def _stop_parameters(stops: StopTokens) -> str:
    """Write a Modelfile's stop lines. A backslash escapes nothing there, so each text stands as it is."""
    lines = [f'PARAMETER stop "{text}"' for text in stops.texts.values()]
    in_gguf = (stops.eos,) if stops.in_gguf is None else stops.in_gguf
    missed_ids = stops.special.difference(in_gguf)
    missed = [quote(text) for token_id, text in stops.texts.items() if token_id in missed_ids]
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
        # The folders below these hold libraries for GPUs, which the test model does not use.
        reads_files=("lib*", "llama-server", "../lib/ollama/lib*", "../lib/ollama/llama-server"),
    ),
    install="put ollama on the PATH",
    limits="runs only when named, on a GGUF",
    family="llama_cpp",
    reads_eot=True,
    tokenizes=False,
    description="The model's GGUF in Ollama, with its Modelfile if it has one.",
    order=100,
    is_deployed=True,
    uses_chat_template=False,
    uses_chat_template_since=_RUNS_LLAMA_SERVER,
    supported="0.24 to 0.32",
    stop_setting=StopSetting(_stop_parameters, "In the Modelfile"),
    start="ollama create {name} --file {modelfile} && ollama run {name}",
    start_from_hub="ollama run hf.co/{repo}:{file}",
)
# Ollama 0.24 runs these architectures on its own engine, whose stop rule is not llama.cpp's. No call lists them.
_ON_ITS_OWN_ENGINE = (
    "deepseek2",
    "deepseekocr",
    "gemma3",
    "gemma3n",
    "gemma4",
    "glm4moelite",
    "glmocr",
    "gpt-oss",
    "gptoss",
    "laguna",
    "lfm2",
    "lfm2moe",
    "llama4",
    "mistral3",
    "mllama",
    "nemotron_h",
    "nemotron_h_moe",
    "nemotron_h_omni",
    "olmo3",
    "qwen25vl",
    "qwen3",
    "qwen35",
    "qwen35moe",
    "qwen3moe",
    "qwen3next",
    "qwen3vl",
    "qwen3vlmoe",
)
_MODEL_NAME = "probe"
_OPTIONS = {"num_ctx": 8192, "num_thread": 1, "num_gpu": 0, "temperature": 0}
_BARE_TEMPLATE = "{{ .Prompt }}"  # what Ollama falls back on when it knows no chat format for a model
_ANY_WORD = "x"
_RENDERER_OR_PARSER = re.compile(r"^(RENDERER|PARSER) (\S+)$", re.MULTILINE)
_STOP_PARAMETER = re.compile(r'^stop +(".*")$', re.MULTILINE)
_LOAD_ERROR = re.compile(r"error loading model.*|^(?:SIG[A-Z]+|panic): .*", re.MULTILINE)


def _settings(source: Source) -> Any:
    """Read the facts about the real model that staging.py has written beside the GGUF."""
    return json.loads(Path(source["path"]).with_name("settings.json").read_bytes())


def _printable_ascii(text: str) -> str:
    """Keep what can be compared. Ollama garbles a part of a character, and tokenizers differ on a leading space."""
    return re.sub("[^!-~]", "", text)


class Ollama(Engine):
    """The adapter for Ollama. It serves a tiny Llama that has the real model's tokenizer, template and stop strings."""

    @classmethod
    def environment(cls, source: Source) -> dict[str, str]:
        return {"OLLAMA_NEW_ENGINE": "1"} if _settings(source)["architecture"] in _ON_ITS_OWN_ENGINE else {}

    def __init__(self, source: Source) -> None:
        self.url = source["url"]
        self.log = Path(source["log"])
        self.settings = _settings(source)
        architecture = self.settings["architecture"]
        tokenizer = self.settings["tokenizer"]
        self.runs_llama_server = version_numbers(web.get(f"{self.url}/api/version")["version"]) >= _RUNS_LLAMA_SERVER
        is_on_own_engine = architecture in _ON_ITS_OWN_ENGINE and not self.runs_llama_server
        if is_on_own_engine and tokenizer not in ("gpt2", "llama"):
            problem = f"Ollama runs {architecture} on its own engine"
            raise UnsupportedError(f"{problem}, where the test model cannot have a {tokenizer} tokenizer")

        # Ollama picks a chat format by the architecture. So first import a GGUF that has the real one, and then
        # give the tiny Llama whatever Ollama picked for that.
        path = Path(source["path"])
        modelfile = self.settings["create"]
        picked = self._create("picked", path.with_name("import.gguf"), modelfile)
        self.built_in_format = {key.lower(): name for key, name in _RENDERER_OR_PARSER.findall(picked["modelfile"])}
        self.stop_strings = modelfile.get("parameters", {}).get("stop")
        if not self.stop_strings:
            self.stop_strings = [json.loads(text) for text in _STOP_PARAMETER.findall(picked.get("parameters", ""))]
        if is_on_own_engine and architecture == "gemma4" and self.settings["eot"]:  # no other reads the eot key there
            self.stop_strings.append(self.settings["eot"])
        overrides = {
            "parameters": _OPTIONS | {"stop": self.stop_strings},
            "info": {"model_family": picked["details"]["family"]},
        }
        self.model_info = self._create(_MODEL_NAME, path, modelfile | self.built_in_format | overrides)

    def describe(self) -> Description:
        try:
            prompt = self.render({"messages": [{"role": "user", "content": _ANY_WORD}], "add_generation_prompt": True})
        except HTTPError as refusal:
            # If the model does not load, the answer may name only its blob, while the log says why.
            logged = _LOAD_ERROR.search(self.log.read_text(errors="replace"))
            raise RuntimeError(logged[0] if logged else refusal.reason) from None
        template = self.model_info.get("template", _BARE_TEMPLATE).strip()
        has_no_format = "renderer" not in self.built_in_format and template == _BARE_TEMPLATE
        log = self.log.read_text(errors="replace")
        runs_llama_cpp = "--ollama-engine --model" not in log
        description: Description = {"prompts_as_text": True, "reads_eot": runs_llama_cpp}
        # Ollama shows the template that it has chosen, which may be the GGUF's own.
        if not (self.runs_llama_server and template == self.settings["chat_template"].strip()):
            description["own_template"] = {
                "is_bare": has_no_format and prompt.strip().endswith(_ANY_WORD),
                "is_outdated": not self.runs_llama_server,
                "has_parser": "parser" in self.built_in_format,
                "has_calls": "tools" in self.model_info["capabilities"],
                "has_reasoning": "thinking" in self.model_info["capabilities"],
            }
        stop_ids = re.findall(r"EOG token += (\d+)", log) if runs_llama_cpp else self.settings["eos"]
        if stop_ids:
            description["stops"] = sorted({*map(int, stop_ids), *self._ids_with_a_stop_string()})
        return description

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [self._encode_one(text) for text in texts]

    def _encode_one(self, text: str) -> Ids:
        """Ollama has no route for this, but a reply's `context` holds the ids of its prompt and of its text.

        So ask twice, and make the first reply's text a stop string, which leaves the second with none.
        """
        body = {"prompt": text, "template": _BARE_TEMPLATE}
        answer = self._post("generate", **body, options={"num_predict": 1})
        if answer["response"]:
            answer = self._post("generate", **body, options={"num_predict": 2, "stop": [answer["response"]]})
        return tuple(answer.get("context", ()))

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        """Ollama has no route for this, but it decodes a request's `context` and puts that before the prompt."""
        body = {"prompt": _ANY_WORD, "template": _BARE_TEMPLATE, "_debug_render_only": True}
        answers = (self._post("generate", context=ids, **body) for ids in sequences)
        return [answer["_debug_info"]["rendered_template"].removesuffix(_ANY_WORD) for answer in answers]

    def render(self, chat: Chat) -> str:
        opens_a_reply = chat["messages"][-1]["role"] != "assistant"
        if opens_a_reply != bool(chat.get("add_generation_prompt")):
            raise UnsupportedError("Ollama opens a reply exactly when the last message is not one")
        body: Any = web.chat_body(chat) | self._chat_options(chat) | {"_debug_render_only": True}
        for message in body["messages"]:  # Ollama takes reasoning only in this field
            message.setdefault("reasoning", message.get("reasoning_content") or message.get("thinking") or "")
        return str(web.post(f"{self.url}/v1/chat/completions", body)["_debug_info"]["rendered_template"])

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        texts = self.decode([prompt["ids"] for prompt in prompts], False)
        return [self._reply(text, prompt) for text, prompt in zip(texts, prompts, strict=True)]

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        return [self._answer(request) for request in requests]

    def _ids_with_a_stop_string(self) -> list[int]:
        """Return the added tokens that end a reply because their text contains a stop string."""
        hidden = set(self.settings["special"]) if self.runs_llama_server else set()
        return [
            token_id
            for text, token_id in self.settings["added_tokens"].items()
            if token_id not in hidden and any(stop in text for stop in self.stop_strings)
        ]

    def _reply(self, text: str, prompt: Prompt) -> Reply:
        options = {"num_predict": prompt["limit"]}
        body = {"model": _MODEL_NAME, "prompt": text, "raw": True, "logprobs": True, "options": options}
        with web.opened(f"{self.url}/api/generate", json.dumps(body).encode()) as stream:
            events = [json.loads(line) for line in stream]
        if not events[-1].get("done"):
            raise RuntimeError(web.error_text(events[-1]))
        token_texts = [step["token"] for event in events for step in event.get("logprobs", ())]
        ids = self._sampled_ids(prompt["script"], events[-1]["eval_count"], token_texts)
        return {"ids": ids, "chunks": [event["response"] for event in events]}

    def _answer(self, request: Request) -> Answer:
        wants_ids = not request["stream"]
        options = self._chat_options(request["chat"])
        answer, responses = web.complete_chat(self.url, request, logprobs=wants_ids, **options)
        if wants_ids and "count" in answer:
            logprobs = responses[0]["choices"][0].get("logprobs") or {}
            token_texts = [step["token"] for step in logprobs.get("content") or ()]
            ids = self._sampled_ids(request["script"], answer["count"], token_texts)
            answer["ids"] = ids if len(ids) == answer["count"] else ()
        return answer

    def _sampled_ids(self, script: Ids, count: int, token_texts: list[str]) -> Ids:
        """Infer the ids of a reply, which Ollama does not give.

        It gives their number, and the text of each except the stop token and those that a parser consumes. If those
        texts occur in the script in order, the reply followed the script. Any other text is encoded.
        """
        ids = script[:count]
        count_after_script = count - len(ids)
        script_end = max(0, len(token_texts) - count_after_script)
        in_order = "".join(f"(?>.*?{re.escape(_printable_ascii(text))})" for text in token_texts[:script_end])
        if not re.match(in_order, _printable_ascii(self.decode([ids], False)[0])):
            ids = ()
            script_end = 0
        other_text = "".join(token_texts[script_end:])
        return (*ids, *self.encode([other_text], False)[0]) if other_text else tuple(ids)

    def _chat_options(self, chat: Chat) -> dict[str, Any]:
        """Turn reasoning off if one of the chat's variables does. Otherwise Ollama turns it on where it can."""
        options = {"model": _MODEL_NAME}
        if any(value is False and re.search("thinking|reasoning", name) for name, value in chat.items()):
            options["reasoning_effort"] = "none"
        return options

    def _create(self, name: str, path: Path, request: dict[str, Any]) -> Any:
        """Upload a GGUF, create a model from it, and return what Ollama shows of that model."""
        data = path.read_bytes()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        web.opened(f"{self.url}/api/blobs/{digest}", data).close()
        self._post("create", model=name, files={"model.gguf": digest}, **request)
        return self._post("show", model=name)

    def _post(self, path: str, **body: Any) -> Any:
        return web.post(f"{self.url}/api/{path}", {"model": _MODEL_NAME, "stream": False} | body)
