"""Runs a model folder in mlx-lm. Its loop and streaming run in the worker, and its parsers in its own server."""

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

from tokparity.backends import web
from tokparity.backends.kind import EVERYTHING, IN_GENERATION_CONFIG, Capability, Kind, install_extra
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

mlx_lm = lazy("mlx_lm")
safetensors = lazy("safetensors.numpy")
KIND = Kind(
    name="mlx",
    title="mlx-lm",
    target=f"{__name__}:Mlx",
    reads="folder",
    can=EVERYTHING | Capability.RENDER | Capability.ANSWER,
    distribution="mlx-lm",
    supported="0.32",
    install=install_extra("mlx"),
    limits="runs only when named",
    family="tokenizers",
    description="The model's folder in mlx-lm's server.",
    order=120,
    is_deployed=True,
    stop_setting=IN_GENERATION_CONFIG,
    start="mlx_lm.server --model {model}",
    trust_flag="--trust-remote-code",
)
# Without -P, Python would import from the current folder, which may be the model's.
_COMMAND = (sys.executable, "-P", "-m", "mlx_lm", "server", "--host", "127.0.0.1", "--port", "{port}")
# On a CPU, MLX would compile its kernels with a C++ compiler that need not be there.
_ENVIRONMENT = {"MLX_DISABLE_COMPILE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_LOGGED_EXCEPTION = re.compile(r"^[\w.]+(?:Error|Exception)\b.*", re.MULTILINE)


class Mlx(Transformers):
    """The adapter for mlx-lm, whose tokenizer is a wrapper around one of transformers."""

    # The server loads whichever folder a request names, so one server does for a release and its edited copies.
    _server: ClassVar[Served | None] = None

    @classmethod
    def prepare(cls) -> None:
        os.environ.update(_ENVIRONMENT)
        import_module("mlx_lm")
        super().prepare()

    def __init__(self, source: Source) -> None:
        self.source = source
        self.folder = Path(source["path"])
        self.owns_server = False
        self.config = _read_config(self.folder)
        self.wrapper = load_tokenizer(self._load, self.folder, trusted=source["trust_remote_code"])
        self.tokenizer = self.wrapper._tokenizer

    def describe(self) -> Description:
        description = super().describe()
        for key in ("cannot_generate", "stops_error"):  # these are about the loop of transformers
            description.pop(key, None)  # type: ignore[misc]
        description["stops"] = sorted(map(operator.index, self.wrapper.eos_token_ids))
        description["build"] = f"mlx {metadata.version('mlx')}"
        return description

    def prepare_to_generate(self) -> None:
        """mlx-lm needs none of the model classes of transformers."""

    def prepare_to_answer(self) -> None:
        self._running_server()

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        model, _ = mlx_lm.utils.load_model(Path(probe))
        replies: list[Reply] = []
        for prompt in prompts:
            steps = list(mlx_lm.stream_generate(model, self.wrapper, list(prompt["ids"]), prompt["limit"]))
            replies.append({"ids": tuple(step.token for step in steps), "chunks": [step.text for step in steps]})
        return replies

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        if mlx_lm.utils._tokenizer_defaults(self.folder):
            raise UnsupportedError("mlx-lm parses this model's replies by its architecture, which the test model lacks")
        self._adapt_probe(Path(probe))
        answers: list[Answer] = self._running_server().ask(probe, requests)
        for request, answer in zip(requests, answers, strict=True):
            if not self.wrapper.has_tool_calling:
                answer["lacks_parser"] = "it knows no text of the template, and has_tool_calling is false"
            if "tools" in request["chat"] and not answer.get("calls"):
                names = self._other_parsers(request)
                answer["parser_settings"] = [("tokenizer_config.json", "tool_parser_type", name) for name in names]
        return answers

    def close(self) -> None:
        server = Mlx._server
        if self.owns_server and server:
            Mlx._server = None
            server.close()

    def _load(self, path: str, **options: Any) -> Any:
        return mlx_lm.utils.load_tokenizer(path, options, self.config.get("eos_token_id"))

    def _apply_template(self, messages: Any, **options: Any) -> Any:
        """Preprocess the messages as mlx-lm's server does, and render them through its wrapper."""
        import_module("mlx_lm.server").process_message_content(messages)
        result = self.wrapper.apply_chat_template(messages, **options)
        return {"input_ids": result} if options.get("return_dict") else result

    def _adapt_probe(self, probe: Path) -> None:
        # A probe is given the stop ids of text_config too, where mlx-lm does not look.
        config_path = probe / "config.json"
        config = json.loads(config_path.read_bytes())
        config_path.write_text(json.dumps(config | {"eos_token_id": self.config.get("eos_token_id")}))
        # On a CPU, MLX multiplies float16 without BLAS, which takes most of a minute over a large vocabulary.
        weights_path = probe / "model.safetensors"
        weights = safetensors.load_file(weights_path)
        if weights["lm_head.weight"].dtype != "float32":
            safetensors.save_file({name: array.astype("float32") for name, array in weights.items()}, weights_path)

    def _running_server(self) -> Served:
        if Mlx._server is None:
            command = list(_COMMAND)
            if self.source["trust_remote_code"]:
                command.append("--trust-remote-code")
            server = Server(command, version=(), environment=_ENVIRONMENT, ignores=("MLX_",))
            Mlx._server = Served(server, _MlxClient, self.source)
            self.owns_server = True
        return Mlx._server

    def _other_parsers(self, request: Request) -> list[str]:
        """Name the tool parsers, other than the configured one, that find the call in this request's script.

        Those with the shortest source come first, since a longer one reads that syntax only as a fallback.
        """
        script = self.tokenizer.decode(request["script"])
        tools = request["chat"]["tools"]
        source_sizes = {}
        for module in pkgutil.iter_modules(import_module("mlx_lm.tool_parsers").__path__):
            with suppress(Exception):  # each parser fails in its own way on another's syntax
                parser = import_module(f"mlx_lm.tool_parsers.{module.name}")
                after_start = script.split(parser.tool_call_start)[1]
                call_text = after_start.split(parser.tool_call_end or self.tokenizer.eos_token)[0]
                parsed = parser.parse_tool_call(call_text, tools)
                call = parsed[0] if isinstance(parsed, list) else parsed
                if call["name"] == tools[0]["function"]["name"]:
                    source_sizes[module.name] = Path(inspect.getfile(parser.parse_tool_call)).stat().st_size
        source_sizes.pop(self.tokenizer.init_kwargs.get("tool_parser_type"), None)
        return sorted(source_sizes, key=lambda name: source_sizes[name])


def _read_config(folder: Path) -> Any:
    """Read the config as mlx-lm does. A folder with no config.json is treated as if it had one that names no stop."""
    if (folder / "config.json").is_file():
        return mlx_lm.utils.load_config(folder)
    generation_config = folder / "generation_config.json"
    return json.loads(generation_config.read_bytes()) if generation_config.is_file() else {}


class _MlxClient(Engine):
    """Sends chat requests to mlx-lm's server, each of which names the probe's folder as its model."""

    def __init__(self, source: Source) -> None:
        self.url = source["url"]
        self.log = Path(source["log"])

    def ask(self, probe: str, requests: list[Request]) -> list[Answer]:
        return [self._answer(probe, request) for request in requests]

    def _answer(self, probe: str, request: Request) -> Answer:
        log_start = self.log.stat().st_size
        try:
            answer, responses = web.complete_chat(self.url, request, model=probe, logprobs=not request["stream"])
        except (ConnectionResetError, HTTPException):
            answer, responses = {}, []
        if "error" not in answer and not answer.get("finish"):
            # When a parser raises, the server hangs up, and only its log says why.
            exceptions = _LOGGED_EXCEPTION.findall(self.log.read_bytes()[log_start:].decode(errors="replace"))
            return {"error": f"it hung up, after {exceptions[-1]}" if exceptions else "it hung up"}
        if responses and not request["stream"]:
            answer["ids"] = tuple(step["id"] for step in responses[0]["choices"][0]["logprobs"]["content"])
        return answer
