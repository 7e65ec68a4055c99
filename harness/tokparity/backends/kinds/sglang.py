"""Runs a model folder through SGLang's chat endpoint, inside the worker and without a GPU.

The config, tokenizer, chat handler, stop rule, detokenizer and parsers are SGLang's own. A script of token ids stands
in for the model, and `_ScriptedManager` for the messages between SGLang's processes. Its grammars are not run.
"""

from __future__ import annotations

import asyncio
import functools
import json
import os
import sys
from array import array
from collections.abc import AsyncIterator, Iterator
from importlib import util
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

from tokparity.backends.kind import EVERYTHING, Capability, Kind, StopSetting
from tokparity.backends.kinds._scripted import ScriptedServer, steps_of
from tokparity.backends.kinds.transformers import Transformers, treat_as_hub_id
from tokparity.backends.protocol import (
    AdapterError,
    Ids,
    MissingLibraryError,
    Request,
    Source,
    UnsupportedError,
    is_our_bug,
    lazy,
)

runtime_context = lazy("sglang.srt.runtime_context")
model_config = lazy("sglang.srt.configs.model_config")
tokenizers = lazy("sglang.srt.hf_transformers.tokenizer")
protocol = lazy("sglang.srt.entrypoints.openai.protocol")
serving_chat = lazy("sglang.srt.entrypoints.openai.serving_chat")
templates = lazy("sglang.srt.parser.template_manager")
sampling = lazy("sglang.srt.sampling.sampling_params")
requests = lazy("sglang.srt.managers.req")
detokenizer = lazy("sglang.srt.managers.detokenizer_manager")
incremental = lazy("sglang.srt.managers.incremental_detokenize")

KIND = Kind(
    name="sglang",
    title="SGLang",
    target=f"{__name__}:Sglang",
    reads="folder",
    can=EVERYTHING | Capability.RENDER | Capability.ANSWER | Capability.STEPS,
    supported="1.0",
    distribution="sglang",
    program="sglang",
    install="install SGLang in an environment of its own, and put its sglang command on the PATH",
    limits="runs only when named; its loop needs a GPU, and is not run",
    family="tokenizers",
    description="SGLang's chat endpoint, parsers and stop rule. Its GPU loop is not run.",
    order=115,
    is_deployed=True,
    start="sglang serve --model-path {model}",
    trust_flag="--trust-remote-code",
    stop_setting=StopSetting(lambda stops: json.dumps({"stop_token_ids": list(stops.texts)}), "In each request"),
    parser_flags={"tool_call_parser": "--tool-call-parser", "reasoning_parser": "--reasoning-parser"},
)
_NAME = "model"
# SGLang imports these for pictures alone. torchvision has builds only for the torch that it was compiled with.
_TORCHVISION = ("", ".io", ".transforms", ".transforms.functional", ".transforms.v2", ".transforms.v2.functional")
_PICTURE_PROCESSORS = "sglang.srt.managers.multimodal_processor"


class _ScriptedManager:
    """Takes the place of SGLang's TokenizerManager and scheduler. It samples `steps` until SGLang ends the reply."""

    served_model_name = _NAME
    processor = None
    mm_processor = None
    request_logger = SimpleNamespace(log_requests=False)

    def __init__(self, path: str, *, trusted: bool) -> None:
        self.server_args = runtime_context.get_server_args()
        self.model_path = path
        self.model_config = model_config.ModelConfig(path, trust_remote_code=trusted, enable_multimodal=False)
        self.tokenizer = tokenizers.get_tokenizer(path, trust_remote_code=trusted)
        self.steps: Iterator[Ids] = iter(())
        self.sampled: Ids = ()
        self.bug: Exception | None = None

    def config_value(self, name: str) -> Any:
        return runtime_context.get_context().config_leaf(name)

    def create_abort_task(self, request: Any) -> None:
        """Nothing is left running when a client goes away."""

    def prompt_ids(self, request: Any) -> list[int]:
        return list(self.tokenizer.encode(request.text) if request.input_ids is None else request.input_ids)

    async def generate_request(self, request: Any, _: object) -> AsyncIterator[dict[str, Any]]:
        try:
            for output in self._outputs(request):
                if request.stream or output["meta_info"]["finish_reason"]:
                    yield output
        except Exception as error:
            # SGLang turns any exception into an error answer, so a bug of ours is kept to be raised afterwards.
            self.bug = error if is_our_bug(error) else None
            raise

    def _outputs(self, request: Any) -> Iterator[dict[str, Any]]:
        """Do the scheduler's work for one request, and yield the whole reply so far after each step."""
        request.normalize_batch_and_arguments()
        request.sampling_params.pop("use_remaining_context", None)
        params = sampling.SamplingParams(**request.sampling_params)
        params.normalize(self.tokenizer)
        prompt = array("q", self.prompt_ids(request))
        stop_ids = self.model_config.hf_eos_token_id
        running = requests.Req(request.rid, "", prompt, params, eos_token_ids=stop_ids, vocab_size=len(self.tokenizer))
        running.tokenizer = self.tokenizer
        decoder = _Decoder(self.tokenizer, running)
        for step_ids in self.steps:
            running.output_ids.extend(step_ids)
            running.update_finish_state(len(step_ids))
            new_ids = running.output_ids_through_stop[len(self.sampled) :]
            self.sampled += tuple(new_ids)
            finish = running.finished_reason.to_json() if running.finished() else None
            details = {"id": request.rid, "prompt_tokens": len(prompt), "completion_tokens": len(self.sampled)}
            details |= {"finish_reason": finish, "weight_version": "default"}
            yield {"text": decoder.add(new_ids, finish), "output_ids": list(self.sampled), "meta_info": details}
            if finish:
                return


class _Decoder:
    """SGLang's detokenizer for one request, without the sockets that its constructor opens."""

    def __init__(self, tokenizer: Any, running: Any) -> None:
        self._manager = object.__new__(detokenizer.DetokenizerManager)
        self._manager.tokenizer = tokenizer
        self._manager.init_running_status(None)
        header = incremental.build_detokenize_header(running)
        self._request_id = running.rid
        self._state = self._manager.detokenize_state_table.start(rid=running.rid, header=header, vocab_size=None)
        self._text = ""

    def add(self, ids: Ids, finish: dict[str, Any] | None) -> str:
        """Decode the tokens of one step, and return all the text so far."""
        self._state.decode_ids.extend(ids)
        batch = SimpleNamespace(rids=[self._request_id], finished_reasons=[finish])
        self._text += str(self._manager._decode_batch_token_id_output(batch, [self._state])[0])
        return self._text


class Sglang(ScriptedServer):
    """The adapter for SGLang."""

    title = KIND.title

    @classmethod
    def prepare(cls) -> None:
        for name in list(os.environ):
            if name.startswith(("SGLANG_", "SGL_")):  # these set up the user's own server
                del os.environ[name]
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        super().prepare()
        if not util.find_spec("torchvision"):
            for name in (_PICTURE_PROCESSORS, *(f"torchvision{part}" for part in _TORCHVISION)):
                sys.modules[name] = MagicMock(__spec__=util.spec_from_loader(name, None))
        super(Transformers, cls).prepare()  # this imports the lazy modules
        runtime_context.get_context().override_server_args(device="cpu").install()
        # The search for parsers makes hundreds of handlers, and each would compile the template again for these.
        handlers = vars(sys.modules[serving_chat.__name__])
        for name in ("detect_inline_system_support", "jinja_template_reads_reasoning_content"):
            handlers[name] = functools.lru_cache(handlers[name])

    def __init__(self, source: Source) -> None:
        self.folder = Path(source["path"])
        if not any((self.folder / name).is_file() for name in ("config.json", "params.json")):
            raise UnsupportedError("SGLang serves no folder without a config.json")
        treat_as_hub_id(source)
        try:
            self._manager = _ScriptedManager(source["path"], trusted=source["trust_remote_code"])
        except ModuleNotFoundError as error:
            raise MissingLibraryError(f"SGLang needs {error.name} for this model: install it beside SGLang") from error
        self.tokenizer = self._manager.tokenizer
        self.model_type = self._manager.model_config.hf_config.model_type
        self._templates = templates.TemplateManager()
        self._templates.initialize_templates(self._manager, source["path"])
        self._loop = asyncio.new_event_loop()

    def stops(self) -> list[int]:
        from_tokenizer = {self.tokenizer.eos_token_id, *(self.tokenizer.additional_stop_token_ids or ())}
        return sorted({*(self._manager.model_config.hf_eos_token_id or ()), *from_tokenizer} - {None})

    def parsers(self) -> dict[str, list[str]]:
        return {
            "tool_call_parser": list(serving_chat.FunctionCallParser.ToolCallParserEnum),
            "reasoning_parser": list(serving_chat.ReasoningParser.DetectorMap),
        }

    def prompt(self, body: dict[str, Any]) -> tuple[str | None, list[int]]:
        opens_a_reply = body["messages"][-1]["role"] != "assistant"
        if not (body.pop("add_generation_prompt", False) and opens_a_reply):
            raise UnsupportedError("SGLang renders a chat only as the prompt for a reply")
        request, _ = self._handler({})._convert_to_internal_request(protocol.ChatCompletionRequest(model=_NAME, **body))
        return request.text, self._manager.prompt_ids(request)

    def complete(self, body: dict[str, Any], request: Request) -> tuple[list[Any], Ids]:
        manager = self._manager
        manager.steps = steps_of(request)
        manager.sampled = ()
        manager.bug = None
        responses = self._loop.run_until_complete(self._complete(body, request["parsers"]))
        if bug := manager.bug:
            raise AdapterError(f"{type(bug).__name__}: {bug}")
        return responses, manager.sampled

    def close(self) -> None:
        self._loop.close()

    def _handler(self, parsers: dict[str, str]) -> Any:
        """Make the chat handler of a server that was started with these parsers."""
        flags = {key: parsers.get(key) for key in KIND.parser_flags}
        runtime_context.get_context().override("tokparity", **flags)
        return serving_chat.OpenAIServingChat(self._manager, self._templates)

    async def _complete(self, body: dict[str, Any], parsers: dict[str, str]) -> list[Any]:
        result = await self._handler(parsers).handle_request(protocol.ChatCompletionRequest(model=_NAME, **body), None)
        if hasattr(result, "body_iterator"):
            events = [event async for event in result.body_iterator]
            return [json.loads(event.removeprefix("data: ")) for event in events if event != "data: [DONE]\n\n"]
        if hasattr(result, "body"):
            return [{"error": json.loads(result.body)}]
        return [result.model_dump(mode="json")]
