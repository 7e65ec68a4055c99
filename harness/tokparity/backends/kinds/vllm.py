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
from tokparity.backends.kinds._scripted import ScriptedServer, steps_of
from tokparity.backends.kinds.transformers import treat_as_hub_id
from tokparity.backends.protocol import Description, Ids, MissingLibraryError, Request, Source, UnsupportedError, lazy

serving = lazy("tokparity.backends.kinds._vllm_serving")
KIND = Kind(
    name="vllm",
    title="vLLM",
    target=f"{__name__}:Vllm",
    reads="folder",
    can=EVERYTHING | Capability.RENDER | Capability.ANSWER | Capability.STEPS | Capability.ADAPTERS,
    supported="0.35 or 0.36",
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


class Vllm(ScriptedServer):
    """The adapter for vLLM, which may choose the tokenizer's class itself."""

    title = KIND.title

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
        self.model_type = self.server.model_type

    def describe(self) -> Description:
        description = super().describe()
        adapter_config = self.folder / "adapter_config.json"
        if adapter_config.is_file():
            description["adapter_refusal"] = serving.adapter_refusal(json.loads(adapter_config.read_bytes()))
        if self.server.uses_mistral_common:
            description["lacks"] = ["MARKERS", "CHAT", "RENDER"]
        return description

    def stops(self) -> list[int]:
        return list(self.server.stops())

    def parsers(self) -> dict[str, list[str]]:
        return dict(serving.parsers())

    def prompt(self, body: dict[str, Any]) -> tuple[str | None, list[int]]:
        text, ids = self.server.prompt(body)
        return text, ids

    def complete(self, body: dict[str, Any], request: Request) -> tuple[list[Any], Ids]:
        responses, ids = self.server.complete(body, steps_of(request), request["parsers"])
        return responses, ids

    def close(self) -> None:
        self.server.close()
