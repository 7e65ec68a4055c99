"""Runs a model folder through vLLM's chat endpoint, inside the worker and without a GPU.

A script of token ids stands in for the model. The code that imports vLLM itself is in _vllm_serving.py.
"""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from tokparity.backends.kind import EVERYTHING, Capability, Kind, StopSetting
from tokparity.backends.kinds.tokenizers import pipeline_of
from tokparity.backends.kinds.transformers import ROLES, Transformers, treat_as_hub_id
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
from tokparity.backends.web import assemble_answer, chat_body, completion_body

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
    trust_flag="--trust-remote-code",
    # --override-generation-config takes eos_token_id too, and ignores it.
    stop_setting=StopSetting(lambda stops: json.dumps({"stop_token_ids": list(stops.texts)}), "In each request"),
    parser_flags={
        "tool_call_parser": "--enable-auto-tool-choice --tool-call-parser",
        "reasoning_parser": "--reasoning-parser",
    },
)
_ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "VLLM_TARGET_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
# Many parsers read the commonest syntax. These are the ones that other models usually borrow.
_USUAL_PARSERS = ("hermes", "qwen3_coder", "llama3_json", "qwen3", "deepseek_r1")
_EMPTY_SAFETENSORS = (2).to_bytes(8, "little") + b"{}"


def _with_mistral_weights(source: Source) -> str:
    """Return a folder that has Mistral's weight files if the repository does, though they may be empty.

    vLLM chooses Mistral's format by those files' names, and a download from the hub leaves weights out.
    """
    folder = Path(source["path"])
    weight_files = [name for name in source.get("other_files", ()) if name.startswith("consolidated")]
    absent = [name for name in weight_files if not (folder / name).exists()]
    if not absent:
        return str(folder)
    copy = Path(tempfile.mkdtemp(dir=source["scratch"]))
    for path in folder.iterdir():
        (copy / path.name).symlink_to(path)
    for name in absent:
        (copy / name).write_bytes(_EMPTY_SAFETENSORS)
    return str(copy)


class Vllm(Transformers):
    """The adapter for vLLM, which wraps a tokenizer of transformers and may choose that tokenizer's class itself."""

    @classmethod
    def prepare(cls) -> None:
        for name in list(os.environ):
            if name.startswith("VLLM_"):  # these set up the user's own server
                del os.environ[name]
        os.environ.update(_ENVIRONMENT)
        super().prepare()
        serving.prepare()

    def __init__(self, source: Source) -> None:
        self.folder = Path(source["path"])
        if not any((self.folder / name).is_file() for name in ("config.json", "params.json")):
            raise UnsupportedError("vLLM serves no folder without a config.json")
        source = {**source, "path": _with_mistral_weights(source)}
        treat_as_hub_id(source)
        try:
            self.server = serving.InProcessServer(source["path"], trusted=source["trust_remote_code"])
        except ModuleNotFoundError as error:
            raise MissingLibraryError(f"vLLM needs {error.name} for this model: install it beside vLLM") from error
        self.tokenizer = self.server.tokenizer

    def describe(self) -> Description:
        tokenizer = self.tokenizer
        attributes = {role: f"{role}_token_id" for role in ROLES}
        description: Description = {
            "size": len(tokenizer),
            "roles": {role: getattr(tokenizer, name) for role, name in attributes.items() if hasattr(tokenizer, name)},
            "stops": self.server.stops(),
            "parsers": {key: sorted(names, key=self._parser_rank) for key, names in serving.parsers().items()},
            "cannot_generate": "vLLM's loop needs a GPU, and is not run: see reply.plain for its stop rule and stream",
        }
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            description["pipeline"] = pipeline_of(backend)
            wrapped_class = next(base for base in type(tokenizer).__mro__ if not base.__module__.startswith("vllm."))
            description["tokenizer_class"] = wrapped_class.__name__
        adapter_config = self.folder / "adapter_config.json"
        if adapter_config.is_file():
            description["adapter_refusal"] = serving.adapter_refusal(json.loads(adapter_config.read_bytes()))
        if self.server.uses_mistral_common:
            description["lacks"] = ["MARKERS", "CHAT", "RENDER"]
        return description

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [tuple(self.tokenizer.encode(text, add_special_tokens=wrap)) for text in texts]

    def render(self, chat: Chat) -> str:
        text, ids = self._prompt(chat)
        return text or self.decode([ids], False)[0]

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        _, ids = self._prompt(chat)
        return ids

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        return [self.ask(request, {}) for request in requests]

    def ask(self, request: Request, options: dict[str, Any]) -> Answer:
        """Send one chat request, with `options` added to its body."""
        body = completion_body(request) | {"stream": request["stream"]} | options
        responses, ids = self.server.complete(body, request["script"], request["parsers"])
        answer = assemble_answer(responses)
        if "error" not in answer:
            answer["ids"] = ids
        return answer

    def close(self) -> None:
        self.server.close()

    def _prompt(self, chat: Chat) -> tuple[str | None, Ids]:
        for message in chat["messages"]:
            content = message.get("content")
            if isinstance(content, list) and any(part.get("type") != "text" for part in content):
                raise UnsupportedError("vLLM takes pictures only with the model's own code, which is not loaded")
        text, ids = self.server.prompt(chat_body(chat))
        return text, tuple(ids)

    def _parser_rank(self, parser: str) -> tuple[bool, bool]:
        """Order parsers for advice: first those that are named after the architecture, and then the usual ones."""
        model_family = _family_name(self.server.model_type)
        parser_family = _family_name(parser)
        is_alike = model_family.startswith(parser_family) or parser_family.startswith(model_family)
        return not (model_family and is_alike), parser not in _USUAL_PARSERS


def _family_name(name: str) -> str:
    return name.replace("_", "").rstrip("0123456789")
