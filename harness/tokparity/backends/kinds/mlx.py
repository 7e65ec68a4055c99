"""A model folder through mlx-lm: its loop and streaming detokenizer in the worker, and its parsers in its server."""

from __future__ import annotations

import inspect
import json
import operator
import os
import pkgutil
import re
import sys
from contextlib import suppress
from http.client import HTTPException
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, ClassVar

from tokparity.backends.kind import EVERYTHING, IN_GENERATION_CONFIG, Capability, Kind, extra
from tokparity.backends.kinds.transformers import Transformers, load_tokenizer
from tokparity.backends.protocol import (
    Answer,
    Description,
    Engine,
    Prompt,
    Reply,
    Request,
    Source,
    UnsupportedError,
    lazy,
)
from tokparity.backends.runtimes import Served, Server
from tokparity.backends.web import ask

mlx_lm, safetensors = lazy("mlx_lm"), lazy("safetensors.numpy")
KIND = Kind(
    name="mlx",
    title="mlx-lm",
    target=f"{__name__}:Mlx",
    reads="folder",
    can=EVERYTHING | Capability.RENDER | Capability.ANSWER,
    distribution="mlx-lm",
    install=extra("mlx"),
    limits="runs only when named",
    family="tokenizers",
    description="The model's folder in mlx-lm's server.",
    order=120,
    is_deployed=True,
    stop_setting=IN_GENERATION_CONFIG,
    start="mlx_lm.server --model {model}",
)
# Without -P, Python would import from the current folder, which may be the model's.
_COMMAND = (sys.executable, "-P", "-m", "mlx_lm", "server", "--host", "127.0.0.1", "--port", "{port}")
# On a CPU, MLX would compile its kernels with a C++ compiler that need not be there.
_ENVIRONMENT = {"MLX_DISABLE_COMPILE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_RAISED = re.compile(r"^[\w.]+(?:Error|Exception)\b.*", re.MULTILINE)


class Mlx(Transformers):
    """It tokenizes with transformers, which it wraps."""

    # The server loads whichever folder a request names, so a release's serves its edited copies too.
    _server: ClassVar[Served | None] = None

    @classmethod
    def prepare(cls) -> None:
        os.environ.update(_ENVIRONMENT)
        import_module("mlx_lm")
        super().prepare()

    def __init__(self, source: Source) -> None:
        self.source, self.folder, self.owns_server = source, Path(source["path"]), False
        self.config = _config(self.folder)
        self.wrapper = load_tokenizer(self._load, self.folder, trusted=source["trust_remote_code"])
        self.tokenizer = self.wrapper._tokenizer

    def describe(self) -> Description:
        description = super().describe()
        for key in ("cannot_generate", "stops_error"):  # those of transformers' own loop
            description.pop(key, None)  # type: ignore[misc]
        description["stops"] = sorted(map(operator.index, self.wrapper.eos_token_ids))
        description["build"] = f"mlx {metadata.version('mlx')}"
        return description

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        model, _ = mlx_lm.utils.load_model(Path(probe))
        runs = (list(mlx_lm.stream_generate(model, self.wrapper, list(one["ids"]), one["limit"])) for one in prompts)
        return [{"ids": tuple(step.token for step in run), "chunks": [step.text for step in run]} for run in runs]

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        if mlx_lm.utils._tokenizer_defaults(self.folder):
            raise UnsupportedError("mlx-lm parses this model's replies by its architecture, which the test model lacks")
        self._fit(Path(probe))
        answers: list[Answer] = self._running_server().ask(probe, requests)
        for request, answer in zip(requests, answers, strict=True):
            if not self.wrapper.has_tool_calling:
                answer["lacks_parser"] = "it knows no text of the template, and has_tool_calling is false"
            if "tools" in request["chat"] and not answer.get("calls"):
                names = self._other_parsers(request)
                answer["parser_settings"] = [("tokenizer_config.json", "tool_parser_type", name) for name in names]
        return answers

    def close(self) -> None:
        if self.owns_server and (server := Mlx._server):
            Mlx._server = None
            server.close()

    def _load(self, path: str, **options: Any) -> Any:
        return mlx_lm.utils.load_tokenizer(path, options, self.config.get("eos_token_id"))

    def _apply_template(self, messages: Any, **options: Any) -> Any:
        import_module("mlx_lm.server").process_message_content(messages)
        result = self.wrapper.apply_chat_template(messages, **options)
        return {"input_ids": result} if options.get("return_dict") else result

    def _fit(self, probe: Path) -> None:
        # A probe is given the stop ids of text_config too, where mlx-lm does not look.
        config = json.loads((path := probe / "config.json").read_bytes())
        path.write_text(json.dumps(config | {"eos_token_id": self.config.get("eos_token_id")}))
        # On a CPU, MLX multiplies float16 without BLAS, which takes most of a minute over a large vocabulary.
        weights = safetensors.load_file(path := probe / "model.safetensors")
        if weights["lm_head.weight"].dtype != "float32":
            safetensors.save_file({name: array.astype("float32") for name, array in weights.items()}, path)

    def _running_server(self) -> Served:
        if Mlx._server is None:
            command = (*_COMMAND, *["--trust-remote-code"] * self.source["trust_remote_code"])
            server = Server(command, version=(), environment=_ENVIRONMENT, ignores=("MLX_",))
            Mlx._server, self.owns_server = Served(server, _Client, self.source), True
        return Mlx._server

    def _other_parsers(self, request: Request) -> list[str]:
        """Those that find a call in this script. The shortest come first, as others only fall back on their syntax."""
        text, tools, found = self.tokenizer.decode(request["script"]), request["chat"]["tools"], {}
        for module in pkgutil.iter_modules(import_module("mlx_lm.tool_parsers").__path__):
            with suppress(Exception):  # each fails in its own way on another's syntax
                parser = import_module(f"mlx_lm.tool_parsers.{module.name}")
                call = text.split(parser.tool_call_start)[1].split(parser.tool_call_end or self.tokenizer.eos_token)[0]
                parsed = parser.parse_tool_call(call, tools)
                if (parsed[0] if isinstance(parsed, list) else parsed)["name"] == tools[0]["function"]["name"]:
                    found[module.name] = Path(inspect.getfile(parser.parse_tool_call)).stat().st_size
        found.pop(self.tokenizer.init_kwargs.get("tool_parser_type"), None)
        return sorted(found, key=found.__getitem__)


def _config(folder: Path) -> Any:
    """A folder of tokenizer files alone is taken as it would be beside a config.json that names no stop."""
    if (folder / "config.json").is_file():
        return mlx_lm.utils.load_config(folder)
    return json.loads(path.read_bytes()) if (path := folder / "generation_config.json").is_file() else {}


class _Client(Engine):
    def __init__(self, source: Source) -> None:
        self.url, self.log = source["url"], Path(source["log"])

    def ask(self, probe: str, requests: list[Request]) -> list[Answer]:
        return [self._answer(probe, request) for request in requests]

    def _answer(self, probe: str, request: Request) -> Answer:
        """When a parser raises, the server hangs up, and only its log says why."""
        logged = self.log.stat().st_size
        try:
            answer, pieces = ask(self.url, request, model=probe, logprobs=not request["stream"])
        except (ConnectionResetError, HTTPException):
            answer, pieces = {}, []
        if "error" not in answer and not answer.get("finish"):
            raised = _RAISED.findall(self.log.read_bytes()[logged:].decode(errors="replace"))
            return {"error": ", after ".join(["it hung up", *raised[-1:]])}
        if pieces and not request["stream"]:
            answer["ids"] = tuple(step["id"] for step in pieces[0]["choices"][0]["logprobs"]["content"])
        return answer
