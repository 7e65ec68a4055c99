"""Runs a model folder in transformers, through `AutoTokenizer`, `apply_chat_template` and `generate`."""

from __future__ import annotations

import glob
import json
import operator
import os
import re
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatch
from functools import cached_property, partial
from importlib import import_module, util
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tokparity.backends.kind import EVERYTHING, IN_GENERATION_CONFIG, Capability, Kind, install_extra
from tokparity.backends.kinds._transformers_toy import ToyModel, trial_of
from tokparity.backends.kinds.tokenizers import normalized, pipeline_of
from tokparity.backends.protocol import (
    CLOCK,
    Chat,
    Description,
    Engine,
    Ids,
    MissingLibraryError,
    Prompt,
    Reply,
    Source,
    Task,
    Trial,
    UnsupportedError,
    is_our_bug,
    lazy,
)

transformers = lazy("transformers")
KIND = Kind(
    name="hf",
    title="transformers",
    target=f"{__name__}:Transformers",
    weights_target="tokparity.backends.kinds._transformers_weights:TransformersWeights",
    reads="folder",
    can=EVERYTHING | Capability.BUILD,
    distribution="transformers",
    supported="4.57 to 5.27",
    limits="generates if torch is installed",
    by_default=True,
    family="tokenizers",
    description="AutoTokenizer and generate, which may override tokenizer.json.",
    order=20,
    is_deployed=True,
    stop_setting=IN_GENERATION_CONFIG,
)


ROLES = ("bos", "eos", "unk", "pad")
_OTHER_LIBRARIES_FILE = re.compile(r"tekken\.json|tokenizer\.model\.v.+|tiktoken\.model|.+\.tiktoken")
_TRANSFORMERS_FILES = ("tokenizer_config.json", "tokenizer.model", "vocab.json", "vocab.txt")


def load_tokenizer(load: Callable[..., Any], folder: Path, *, trusted: bool) -> Any:
    """Call `load` on a folder, which may hold files that transformers reads through mistral-common or tiktoken."""
    names = {path.name for path in folder.iterdir()}
    options = {"trust_remote_code": trusted}
    if "tokenizer.json" in names:
        if "tekken.json" in names:
            # Otherwise mistral-common, which has a column of its own, would replace tokenizer.json and the template.
            options["mistral_format"] = False
        return load(str(folder), **options)
    is_for_another_library = names.isdisjoint(_TRANSFORMERS_FILES) and any(map(_OTHER_LIBRARIES_FILE.fullmatch, names))
    if is_for_another_library and not {"tekken.json", "config.json"} <= names:
        raise UnsupportedError("the release has no tokenizer file that is meant for transformers")
    os.environ["TIKTOKEN_CACHE_DIR"] = ""  # tiktoken caches files by path, and would miss a change to one
    try:
        return load(str(folder), **options)
    except (ImportError, ValueError) as error:
        if isinstance(error, ImportError) and "mistral-common" in str(error):
            need = "transformers needs a recent mistral-common for tekken.json"
            raise MissingLibraryError(f"{need}: {install_extra('mistral-common')}") from error
        if "`tiktoken` is required" in str(error) and not util.find_spec("tiktoken"):
            need = "transformers needs tiktoken for a rank file"
            raise MissingLibraryError(f"{need}: {install_extra('tiktoken')}") from error
        raise


def _wraps_mistral_common(tokenizer: Any) -> bool:
    """Such a tokenizer takes special tokens for plain text, and builds chats without a template."""
    return type(tokenizer).__name__.startswith("MistralCommon")


def _loader(folder: Path) -> Any:
    """Choose the class that opens a folder. AutoTokenizer cannot open bare vocabulary files, as it needs a config."""
    names = {path.name for path in folder.iterdir()}
    if names.isdisjoint(("tokenizer.json", "tokenizer_config.json", "config.json")):
        if {"vocab.json", "merges.txt"} <= names:
            return transformers.GPT2Tokenizer
        if "vocab.txt" in names:
            return transformers.BertTokenizer
        if not hasattr(transformers, "TokenizersBackend"):
            raise UnsupportedError("transformers 4 has no class for this vocabulary file without a config")
    return transformers.AutoTokenizer


def load_with(loader: Any, path: str | Path, **options: Any) -> Any:
    """Call `from_pretrained`, and raise the error that really made it fail.

    If protobuf is not installed, transformers 4 asks for it while it handles any error at all, which hides that error.
    """
    try:
        return loader.from_pretrained(path, **options)
    except ImportError as error:
        if error.__context__ and "protobuf" in str(error) and not _is_about_protobuf(error.__context__):
            raise error.__context__ from None
        raise


def treat_as_hub_id(source: Source) -> None:
    """Make transformers treat a local folder like the hub id it came from. It ignores tokenizer_class for a few ids."""
    auto = import_module("transformers.models.auto.tokenization_auto")
    patterns = getattr(auto, "MODEL_IDS_TO_TOKENIZERS_BACKEND", [])
    if any(fnmatch(source.get("hub_id", "").lower(), pattern) for pattern in patterns):
        patterns.append(glob.escape(source["path"].lower()))


def _is_about_protobuf(error: BaseException | None) -> bool:
    return error is not None and ("protobuf" in str(error) or _is_about_protobuf(error.__context__))


class Transformers(Engine):
    """The adapter for transformers, and the base of the adapters for engines that wrap its tokenizers."""

    @classmethod
    def prepare(cls) -> None:
        from transformers import AutoTokenizer  # noqa: F401 (the slow part of the import)

        # Stop the templates' clock. The module that renders them depends on the version, and the oldest has no clock.
        for name in ("tokenization_utils_base", "utils.chat_template_utils"):
            with suppress(ModuleNotFoundError):
                module = import_module(f"transformers.{name}")
                if hasattr(module, "datetime"):
                    vars(module)["datetime"] = SimpleNamespace(now=lambda: CLOCK)

    def __init__(self, source: Source) -> None:
        self.folder = Path(source["path"])
        self._is_trusted = source["trust_remote_code"]
        treat_as_hub_id(source)
        load = partial(load_with, _loader(self.folder))
        self.tokenizer = load_tokenizer(load, self.folder, trusted=source["trust_remote_code"])

    def describe(self) -> Description:
        tokenizer = self.tokenizer
        description: Description = {
            "size": len(tokenizer),
            "roles": {role: getattr(tokenizer, f"{role}_token_id") for role in ROLES},
            "tokenizer_class": type(tokenizer).__name__,
        }
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            description["pipeline"] = pipeline_of(backend)
            if (self.folder / "tokenizer.json").is_file() and "fast_tokenizer_files" not in tokenizer.init_kwargs:
                description["state"] = type(tokenizer).__module__  # config.json only chooses and patches the class
        if _wraps_mistral_common(tokenizer):
            description["lacks"] = ["MARKERS", "CHAT"]
        if not util.find_spec("torch"):
            description["cannot_generate"] = "generating needs torch: install tokparity with its [torch] extra"
        if not (self.folder / "generation_config.json").is_file() and not (self.folder / "config.json").is_file():
            return description
        try:
            stops = self._generation_config().eos_token_id
            if isinstance(stops, int):
                stops = [stops]
            description["stops"] = [operator.index(token_id) for token_id in stops or []]
        except Exception as error:
            # A TypeError is not our bug here: it comes from a stop id of the wrong type.
            if isinstance(error, AttributeError) and is_our_bug(error):
                raise
            description["stops_error"] = f"{type(error).__name__}: {error}"
        return description

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        options = {} if _wraps_mistral_common(self.tokenizer) else {"return_token_type_ids": False}
        batch = self.tokenizer(texts, add_special_tokens=wrap, return_attention_mask=False, **options)
        return [tuple(ids) for ids in batch["input_ids"]]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return [self.tokenizer.decode(list(ids), skip_special_tokens=skip_special) for ids in sequences]

    def pieces(self, ids: list[int]) -> list[str]:
        return [piece or "" for piece in self.tokenizer.convert_ids_to_tokens(ids)]

    def normalize(self, texts: list[str], _: bool) -> list[str]:
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if not backend:
            return super().normalize(texts, _)
        return normalized(backend, texts)

    def render(self, chat: Chat) -> str:
        return str(self._apply_template(**chat, tokenize=False))

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        return tuple(self._apply_template(**chat, return_dict=True)["input_ids"])

    def _apply_template(self, messages: Any, **options: Any) -> Any:
        return self.tokenizer.apply_chat_template(messages, **options)

    def prepare_to_generate(self) -> None:
        from transformers import AutoModelForCausalLM, LlamaForCausalLM  # noqa: F401

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        model = transformers.AutoModelForCausalLM.from_pretrained(probe)
        return [self._reply(model, prompt) for prompt in prompts]

    def use_toy_model(self, task: Task, *arguments: object) -> Trial:
        return trial_of(partial(getattr(self._toy_model, task), *arguments))

    @cached_property
    def _toy_model(self) -> ToyModel:
        return ToyModel(self.folder, self.tokenizer, trusted=self._is_trusted)

    def _reply(self, model: Any, prompt: Prompt) -> Reply:
        import torch

        chunks: list[str] = []
        streamer = transformers.TextStreamer(self.tokenizer, skip_prompt=True, skip_special_tokens=True)
        streamer.on_finalized_text = lambda text, stream_end=False: chunks.append(text)
        can_stream = (model.generation_config.num_beams or 1) == 1  # beam search refuses a streamer
        # stop_strings needs the tokenizer, and versions from before stop_strings refuse that argument.
        options = {"tokenizer": self.tokenizer} if hasattr(transformers, "StopStringCriteria") else {}
        ids = torch.tensor([prompt["ids"]])
        torch.manual_seed(0)
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=prompt["limit"],
            num_return_sequences=1,
            return_dict_in_generate=True,
            streamer=streamer if can_stream else None,
            **options,
        )
        return {"ids": tuple(output.sequences[0, ids.shape[1] :].tolist()), "chunks": chunks if can_stream else None}

    def _generation_config(self) -> Any:
        """Read the generation settings as a model does: from generation_config.json, or else from config.json."""
        if (self.folder / "generation_config.json").is_file():
            return transformers.GenerationConfig.from_pretrained(self.folder)
        try:
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        except ValueError:  # an architecture that this version lacks
            stored = json.loads((self.folder / "config.json").read_bytes())
            flattened = (stored.get("text_config") or {}) | stored
            config = transformers.PretrainedConfig(**flattened)
        return transformers.GenerationConfig.from_model_config(config)
