"""vLLM's server, without HTTP and without a model. Only vLLM's worker imports this module.

A request goes through vLLM's own chat handler, renderer, grammar, stop rule, detokenizer and parsers. These are all
internal interfaces, which change between versions.
"""

from __future__ import annotations

import asyncio
import inspect
import json
import math
import time
from collections.abc import AsyncIterator, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from vllm.config import ModelConfig, VllmConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
from vllm.entrypoints.openai.models.protocol import BaseModelPath
from vllm.entrypoints.openai.models.serving import OpenAIServingModels
from vllm.entrypoints.serve.utils.fingerprint import set_default_fingerprint_mode
from vllm.lora.peft_helper import PEFTHelper
from vllm.model_executor.models import ModelRegistry
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParserManager
from vllm.renderers import renderer_from_config
from vllm.renderers.online_renderer import OnlineRenderer
from vllm.sampling_params import SamplingParams
from vllm.tokenizers.registry import cached_get_tokenizer
from vllm.tool_parsers import ToolParserManager
from vllm.transformers_utils.config import get_config
from vllm.utils.mistral import is_mistral_tokenizer
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.engine.output_processor import OutputProcessor
from vllm.v1.request import Request
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder
from vllm.v1.structured_output import StructuredOutputManager

from tokparity.backends.protocol import AdapterError, Ids, is_our_bug

_NAME = "model"
_CONTEXT = 32_768
_OTHER_TOKEN = -1  # stands for whatever a model would write where a grammar forbids the script's token
# The arguments with which the renderer and the handler log nothing, and use the model's own template.
_NO_TEMPLATE: dict[str, Any] = {"request_logger": None}
if "chat_template" in inspect.signature(OnlineRenderer).parameters:  # before 0.36
    _NO_TEMPLATE |= {"chat_template": None, "chat_template_content_format": "auto"}


class _NoModel(torch.nn.Module):  # type: ignore[misc]
    """Has the methods that vLLM looks for in a text generator. A real model's module would import GPU kernels."""

    def __init__(self, vllm_config: Any) -> None: ...
    def embed_input_ids(self, input_ids: Any) -> None: ...
    def forward(self, input_ids: Any, positions: Any) -> None: ...
    def compute_logits(self, hidden_states: Any) -> None: ...


def prepare() -> None:
    """Turn off the parts of vLLM's start that need compiled kernels or only cost time."""
    current_platform.check_and_update_config = lambda config: None  # it would ask for the CPU's kernels
    set_default_fingerprint_mode("none")  # otherwise each handler hashes the whole config, for an unused field


def parsers() -> dict[str, list[str]]:
    """List vLLM's parsers, under the keys by which models.yaml names them."""
    managers = {"tool_call_parser": ToolParserManager, "reasoning_parser": ReasoningParserManager}
    return {key: manager.list_registered() for key, manager in managers.items()}


def adapter_refusal(config: dict[str, Any]) -> str:
    """Say why vLLM refuses a PEFT adapter with this config, whatever its rank. Return "" if it accepts it."""
    try:
        PEFTHelper.from_dict(config).validate_legal(SimpleNamespace(max_lora_rank=math.inf))
    except ValueError as error:
        return str(error)
    return ""


def _model_config(path: str, trusted: bool) -> Any:
    """Load the config, with _NoModel under the architecture's own name, by which vLLM chooses some tokenizers."""
    architectures = get_config(path, trusted).architectures or [_NoModel.__name__]
    for architecture in architectures:
        ModelRegistry.register_model(architecture, _NoModel)
    overrides = {"architectures": architectures, "quantization_config": None}
    config = ModelConfig(
        path, trust_remote_code=trusted, runner="generate", hf_overrides=overrides, renderer_num_workers=1
    )
    config.max_model_len = _CONTEXT
    return config


class _ScriptedEngine:
    """Takes the place of vLLM's engine client. It samples the tokens of `steps` until vLLM ends the reply."""

    errored = False

    def __init__(self, config: Any) -> None:
        self.vllm_config = config
        self.model_config = config.model_config
        self.renderer = renderer_from_config(config)
        self.input_processor = InputProcessor(config, self.renderer)
        self.grammars = StructuredOutputManager(config)
        self.steps: Iterator[Ids] = iter(())
        self.sampled: list[int] = []
        self.bug: Exception | None = None

    def check_admission(self, count: int) -> None:
        """Admit every request, since nothing else is running."""

    async def generate(self, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        try:
            async for output in self._outputs(*arguments, **options):
                yield output
        except Exception as error:
            # vLLM turns any exception into an error answer, so a bug of ours is kept to be raised afterwards.
            self.bug = error if is_our_bug(error) else None
            raise

    async def _outputs(self, prompt: Any, params: Any, request_id: str, **options: Any) -> AsyncIterator[Any]:
        """Do the work of vLLM's scheduler for one request, with the script's tokens in place of sampled ones."""
        core_request = self.input_processor.process_inputs(request_id, prompt, params, ("generate",))
        core_request.reasoning_ended = options["reasoning_ended"]
        core_request.reasoning_parser_kwargs = options["reasoning_parser_kwargs"]
        self.input_processor.assign_request_id(core_request)
        outputs = OutputProcessor(self.renderer.tokenizer, collect_stats=False)
        outputs.add_request(core_request, None)
        # The set of stop ids is complete only after the parameters have been serialized for the engine's process.
        serialized = MsgpackEncoder().encode(core_request.sampling_params)
        core_request.sampling_params = MsgpackDecoder(SamplingParams).decode(serialized)
        request = Request.from_engine_core_request(core_request, None)
        self.grammars.grammar_init(request)
        while request.use_structured_output and not request.structured_output_request.is_grammar_ready:
            time.sleep(0.001)
        for step_ids in self.steps:
            new_ids = []
            for token_id in step_ids:
                request.append_output_token_ids(token_id)
                if not self.grammars.accept_tokens(request, [token_id]):
                    self.sampled.append(_OTHER_TOKEN)
                    return
                self.sampled.append(token_id)
                new_ids.append(token_id)
                if check_stop(request, self.model_config.max_model_len):
                    break
            ending = {"finish_reason": request.get_finished_reason(), "stop_reason": request.stop_reason}
            step = EngineCoreOutput(core_request.request_id, new_ids, **ending)
            for output in outputs.process_outputs([step]).request_outputs:
                yield output
            if not outputs.has_unfinished_requests():
                return


class InProcessServer:
    """vLLM's chat endpoint for one model folder, called directly and not over HTTP."""

    def __init__(self, path: str, *, trusted: bool) -> None:
        self._loop = asyncio.new_event_loop()
        self._engine = engine = _ScriptedEngine(VllmConfig(model_config=_model_config(path, trusted)))
        self._models = OpenAIServingModels(engine, [BaseModelPath(_NAME, path)])
        self.tokenizer = engine.renderer.tokenizer
        self.uses_mistral_common = is_mistral_tokenizer(self.tokenizer)
        self.model_type = engine.model_config.hf_config.model_type

    def stops(self) -> list[int]:
        """Return the ids that end a reply when the request names none."""
        inputs = self._engine.input_processor
        params = SamplingParams()
        params.update_from_generation_config(inputs.generation_config_fields, inputs.renderer.get_eos_token_id())
        return sorted(params.all_stop_token_ids)

    def prompt(self, body: dict[str, Any]) -> tuple[str | None, list[int]]:
        """Render a chat request. Return the prompt's text, if the renderer makes one, and its ids."""
        engine = self._engine
        renderer = OnlineRenderer(engine.model_config, engine.renderer, enable_auto_tools=True, **_NO_TEMPLATE)
        result = self._loop.run_until_complete(renderer.render_chat(ChatCompletionRequest(model=_NAME, **body)))
        if not isinstance(result, tuple):
            raise ValueError(result.error.message)
        _, (prompt,) = result
        return prompt.get("prompt"), prompt["prompt_token_ids"]

    def complete(self, body: dict[str, Any], steps: Iterator[Ids], parsers: dict[str, str]) -> tuple[list[Any], Ids]:
        """Answer a request. Return the JSON of the response or of each event, and the sampled ids."""
        self._engine.steps = steps
        self._engine.sampled = []
        self._engine.bug = None
        try:
            responses = self._loop.run_until_complete(self._complete(body, parsers))
        except Exception:
            if not self._engine.bug and _OTHER_TOKEN not in self._engine.sampled:
                raise
        if bug := self._engine.bug:
            raise AdapterError(f"{type(bug).__name__}: {bug}")
        sampled = tuple(self._engine.sampled)
        if _OTHER_TOKEN in sampled:
            return [], sampled
        return responses, sampled

    def close(self) -> None:
        self._engine.grammars.clear_backend()
        self._engine.renderer.shutdown()
        self._loop.close()
        cached_get_tokenizer.cache_clear()

    async def _complete(self, body: dict[str, Any], parsers: dict[str, str]) -> list[Any]:
        engine = self._engine
        tool = parsers.get("tool_call_parser")
        reasoning = parsers.get("reasoning_parser", "")
        flags = {"enable_auto_tools": bool(tool), "tool_parser": tool, "reasoning_parser": reasoning, **_NO_TEMPLATE}
        renderer = OnlineRenderer(engine.model_config, engine.renderer, **flags)
        handler = OpenAIServingChat(engine, self._models, "assistant", online_renderer=renderer, **flags)
        engine.grammars.reasoner_cls = ReasoningParserManager.get_reasoning_parser(reasoning) if reasoning else None
        result = await handler.create_chat_completion(ChatCompletionRequest(model=_NAME, **body))
        if not isinstance(result, AsyncIterator):
            return [result.model_dump(mode="json")]
        return [json.loads(event.removeprefix("data: ")) async for event in result if event != "data: [DONE]\n\n"]
