"""A model folder through vLLM's chat endpoint, in process. A script stands in for the model: see _vllm_serving.py."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from tokparity.backends.kind import EVERYTHING, Capability, Kind, StopSetting
from tokparity.backends.kinds.tokenizers import pipeline_of
from tokparity.backends.kinds.transformers import Transformers, treat_as_hub_id
from tokparity.backends.protocol import (
    Answer,
    Chat,
    Description,
    Ids,
    MissingLibraryError,
    Request,
    Source,
    UnsupportedError,
    lazy,
)
from tokparity.backends.web import chat_body, joined

serving = lazy("tokparity.backends.kinds._vllm_serving")
KIND = Kind(
    name="vllm",
    title="vLLM",
    target=f"{__name__}:Vllm",
    reads="folder",
    can=EVERYTHING | Capability.RENDER | Capability.ANSWER | Capability.ADAPTERS,
    distribution="vllm",
    program="vllm",
    install="install vLLM in an environment of its own, and put its vllm command on the PATH",
    limits="runs only when named; its loop needs a GPU, and is not run",
    family="tokenizers",
    description="vLLM's chat endpoint, parsers and stop rule. Its GPU loop is not run.",
    order=110,
    is_deployed=True,
    start="vllm serve {model}",
    # --override-generation-config takes eos_token_id too, and ignores it.
    stop_setting=StopSetting(lambda stops: json.dumps({"stop_token_ids": list(stops.texts)}), "In each request"),
    parser_flags={
        "tool_call_parser": "--enable-auto-tool-choice --tool-call-parser",
        "reasoning_parser": "--reasoning-parser",
    },
)
_ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "VLLM_TARGET_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
# Many parsers read the commonest syntax, and these are the ones that other models borrow.
_USUAL_PARSERS = ("hermes", "qwen3_coder", "llama3_json", "qwen3", "deepseek_r1")
_NO_TENSORS = (2).to_bytes(8, "little") + b"{}"  # a safetensors file
_RUN_ON = 8  # tokens that show a missed stop


def _as_the_repository(source: Source) -> str:
    """vLLM chooses Mistral's format by the names of the weights, so empty files stand for those on the hub."""
    folder = Path(source["path"])
    absent = [
        name
        for name in source.get("other_files", ())
        if name.startswith("consolidated") and not (folder / name).exists()
    ]
    if not absent:
        return str(folder)
    copy = Path(tempfile.mkdtemp(dir=source["scratch"]))
    for path in folder.iterdir():
        (copy / path.name).symlink_to(path)
    for name in absent:
        (copy / name).write_bytes(_NO_TENSORS)
    return str(copy)


class Vllm(Transformers):
    """It wraps a tokenizer of transformers, of a class that it may choose itself."""

    @classmethod
    def prepare(cls) -> None:
        for name in [name for name in os.environ if name.startswith("VLLM_")]:  # they set up the user's own server
            del os.environ[name]
        os.environ.update(_ENVIRONMENT)
        super().prepare()
        serving.prepare()

    def __init__(self, source: Source) -> None:
        self.folder = Path(source["path"])
        if not any((self.folder / name).is_file() for name in ("config.json", "params.json")):
            raise UnsupportedError("vLLM serves no folder without a config.json")
        source = {**source, "path": _as_the_repository(source)}
        treat_as_hub_id(source)
        try:
            self.server = serving.Server(source["path"], trusted=source["trust_remote_code"])
        except ModuleNotFoundError as error:
            raise MissingLibraryError(f"vLLM needs {error.name} for this model: install it beside vLLM") from error
        self.tokenizer = self.server.tokenizer

    def describe(self) -> Description:
        tokenizer, roles = self.tokenizer, {role: f"{role}_token_id" for role in ("bos", "eos", "unk", "pad")}
        description: Description = {
            "size": len(tokenizer),
            "roles": {role: getattr(tokenizer, name) for role, name in roles.items() if hasattr(tokenizer, name)},
            "stops": self.server.stops(),
            "parsers": {key: sorted(names, key=self._unlikeliness) for key, names in serving.parsers().items()},
            "cannot_generate": "vLLM's loop needs a GPU, and is not run: see reply.plain for its stop rule and stream",
        }
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            description["pipeline"] = pipeline_of(backend)
            wrapped = (one for one in type(tokenizer).__mro__ if not one.__module__.startswith("vllm."))
            description["tokenizer_class"] = next(wrapped).__name__
        if (adapter := self.folder / "adapter_config.json").is_file():
            description["adapter_refusal"] = serving.adapter_refusal(json.loads(adapter.read_bytes()))
        if self.server.uses_mistral_common:
            description["lacks"] = ["MARKERS", "CHAT", "RENDER"]
        return description

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [tuple(self.tokenizer.encode(text, add_special_tokens=wrap)) for text in texts]

    def render(self, chat: Chat) -> str:
        text, ids = self._prompt(chat)
        return text or self.decode([ids], False)[0]

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        return self._prompt(chat)[1]

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        return [self.ask(request, {}) for request in requests]

    def ask(self, request: Request, options: dict[str, Any]) -> Answer:
        limits = {"max_tokens": len(request["script"]) + _RUN_ON, "temperature": 0, "stream": request["stream"]}
        body = chat_body(request["chat"]) | limits | options
        pieces, ids = self.server.complete(body, request["script"], request["parsers"])
        answer = joined(pieces)
        return answer if "error" in answer else {**answer, "ids": ids}

    def close(self) -> None:
        self.server.close()

    def _prompt(self, chat: Chat) -> tuple[str | None, Ids]:
        contents = (message.get("content") for message in chat["messages"])
        if any(part.get("type") != "text" for parts in contents if isinstance(parts, list) for part in parts):
            raise UnsupportedError("vLLM takes pictures only with the model's own code, which is not loaded")
        text, ids = self.server.prompt(chat_body(chat))
        return text, tuple(ids)

    def _unlikeliness(self, parser: str) -> tuple[bool, bool]:
        """Of parsers that do equally well, one that is named after the architecture is the one to advise."""
        own, name = (text.replace("_", "").rstrip("0123456789") for text in (self.server.model_type, parser))
        return not (own and (own.startswith(name) or name.startswith(own))), parser not in _USUAL_PARSERS
