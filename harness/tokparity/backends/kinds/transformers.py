"""A model folder through transformers: `AutoTokenizer`, `apply_chat_template` and `generate`."""

from __future__ import annotations

import glob
import json
import operator
import os
import re
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from importlib import import_module, util
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tokparity.backends.kind import EVERYTHING, IN_GENERATION_CONFIG, Kind, extra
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
    UnsupportedError,
    is_our_bug,
    lazy,
)

transformers = lazy("transformers")
KIND = Kind(
    name="hf",
    title="transformers",
    target=f"{__name__}:Transformers",
    reads="folder",
    can=EVERYTHING,
    distribution="transformers",
    limits="generates if torch is installed",
    by_default=True,
    family="tokenizers",
    description="AutoTokenizer and generate, which may override tokenizer.json.",
    order=20,
    is_deployed=True,
    stop_setting=IN_GENERATION_CONFIG,
)


_NATIVE = re.compile(r"tekken\.json|tokenizer\.model\.v.+|tiktoken\.model|.+\.tiktoken")
_OWN = ("tokenizer_config.json", "tokenizer.model", "vocab.json", "vocab.txt")


def load_tokenizer(load: Callable[..., Any], folder: Path, *, trusted: bool) -> Any:
    names, options = {path.name for path in folder.iterdir()}, {"trust_remote_code": trusted}
    if "tokenizer.json" in names:
        # Else installing mistral-common would swap tokenizer.json and the chat template for that library's own column.
        return load(str(folder), **options, **{"mistral_format": False} if "tekken.json" in names else {})
    if names.isdisjoint(_OWN) and any(map(_NATIVE.fullmatch, names)) and not {"tekken.json", "config.json"} <= names:
        raise UnsupportedError("the release has no tokenizer file that is meant for transformers")
    os.environ["TIKTOKEN_CACHE_DIR"] = ""  # tiktoken keeps files by their path, and would not see one change
    try:
        return load(str(folder), **options)
    except (ImportError, ValueError) as error:
        if isinstance(error, ImportError) and "mistral-common" in str(error):
            need = "transformers needs a recent mistral-common for tekken.json"
            raise MissingLibraryError(f"{need}: {extra('mistral-common')}") from error
        if "`tiktoken` is required" in str(error) and not util.find_spec("tiktoken"):
            raise MissingLibraryError(f"transformers needs tiktoken for a rank file: {extra('tiktoken')}") from error
        raise


def is_mistral_common(tokenizer: Any) -> bool:
    """Then markers are plain text to it, and it builds chats without a template."""
    return type(tokenizer).__name__.startswith("MistralCommon")


def _loader(folder: Path) -> Any:
    """AutoTokenizer needs a config to choose by. Bare vocabulary files are opened with the class of their format."""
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
    """Without protobuf, transformers 4 asks for it while it handles any error at all, and so hides that error."""
    try:
        return loader.from_pretrained(path, **options)
    except ImportError as error:
        if error.__context__ and "protobuf" in str(error) and not _is_about_protobuf(error.__context__):
            raise error.__context__ from None
        raise


def treat_as_hub_id(source: Source) -> None:
    """transformers ignores the tokenizer class of a few hub ids. Have it do so for the folder that stands for one."""
    auto = import_module("transformers.models.auto.tokenization_auto")
    patterns = getattr(auto, "MODEL_IDS_TO_TOKENIZERS_BACKEND", [])
    if any(fnmatch(source.get("hub_id", "").lower(), pattern) for pattern in patterns):
        patterns.append(glob.escape(source["path"].lower()))


def _is_about_protobuf(error: BaseException | None) -> bool:
    return error is not None and ("protobuf" in str(error) or _is_about_protobuf(error.__context__))


class Transformers(Engine):
    @classmethod
    def prepare(cls) -> None:
        from transformers import AutoTokenizer  # noqa: F401 (the slow part of the import)

        # Templates have been rendered in each of these modules in turn, and at first had no clock.
        for name in ("tokenization_utils_base", "utils.chat_template_utils"):
            with suppress(ModuleNotFoundError):
                if hasattr(module := import_module(f"transformers.{name}"), "datetime"):
                    vars(module)["datetime"] = SimpleNamespace(now=lambda: CLOCK)

    def __init__(self, source: Source) -> None:
        self.folder, trusted = Path(source["path"]), source["trust_remote_code"]
        treat_as_hub_id(source)
        self.tokenizer = load_tokenizer(partial(load_with, _loader(self.folder)), self.folder, trusted=trusted)

    def describe(self) -> Description:
        tokenizer = self.tokenizer
        description: Description = {
            "size": len(tokenizer),
            "roles": {role: getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "unk", "pad")},
            "tokenizer_class": type(tokenizer).__name__,
        }
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            description["pipeline"] = pipeline_of(backend)
            if (self.folder / "tokenizer.json").is_file() and "fast_tokenizer_files" not in tokenizer.init_kwargs:
                description["state"] = type(tokenizer).__module__  # config.json only chooses and patches the class
        if is_mistral_common(tokenizer):
            description["lacks"] = ["MARKERS", "CHAT"]
        if not util.find_spec("torch"):
            description["cannot_generate"] = "generating needs torch: install tokparity with its [torch] extra"
        if not (self.folder / "generation_config.json").is_file() and not (self.folder / "config.json").is_file():
            return description
        try:
            stops = self._generation_config().eos_token_id
            description["stops"] = list(map(operator.index, [stops] if isinstance(stops, int) else stops or []))
        except Exception as error:
            if isinstance(error, AttributeError) and is_our_bug(error):  # a TypeError here is a stop id of a wrong type
                raise
            description["stops_error"] = f"{type(error).__name__}: {error}"
        return description

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        options = {} if is_mistral_common(self.tokenizer) else {"return_token_type_ids": False}
        batch = self.tokenizer(texts, add_special_tokens=wrap, return_attention_mask=False, **options)
        return [tuple(ids) for ids in batch["input_ids"]]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return [self.tokenizer.decode(list(ids), skip_special_tokens=skip_special) for ids in sequences]

    def pieces(self, ids: list[int]) -> list[str]:
        return [piece or "" for piece in self.tokenizer.convert_ids_to_tokens(ids)]

    def normalize(self, texts: list[str], _: bool) -> list[str]:
        if not (backend := getattr(self.tokenizer, "backend_tokenizer", None)):
            return super().normalize(texts, _)
        return normalized(backend, texts)

    def render(self, chat: Chat) -> str:
        return str(self._apply_template(**chat, tokenize=False))

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        return tuple(self._apply_template(**chat, return_dict=True)["input_ids"])

    def _apply_template(self, messages: Any, **options: Any) -> Any:
        return self.tokenizer.apply_chat_template(messages, **options)

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        model = transformers.AutoModelForCausalLM.from_pretrained(probe)
        return [self._reply(model, prompt) for prompt in prompts]

    def _reply(self, model: Any, prompt: Prompt) -> Reply:
        import torch

        chunks: list[str] = []
        streamer = transformers.TextStreamer(self.tokenizer, skip_prompt=True, skip_special_tokens=True)
        streamer.on_finalized_text = lambda text, stream_end=False: chunks.append(text)
        streams = (model.generation_config.num_beams or 1) == 1
        ids = torch.tensor([prompt["ids"]])
        torch.manual_seed(0)
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=prompt["limit"],
            num_return_sequences=1,
            return_dict_in_generate=True,
            streamer=streamer if streams else None,
            # Versions from before stop_strings refuse the argument.
            **({"tokenizer": self.tokenizer} if hasattr(transformers, "StopStringCriteria") else {}),
        )
        return {"ids": tuple(output.sequences[0, ids.shape[1] :].tolist()), "chunks": chunks if streams else None}

    def _generation_config(self) -> Any:
        """As `from_pretrained` finds it for a model: its own file, else config.json."""
        if (self.folder / "generation_config.json").is_file():
            return transformers.GenerationConfig.from_pretrained(self.folder)
        try:
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        except ValueError:  # an architecture that this version lacks
            stored = json.loads((self.folder / "config.json").read_bytes())
            config = transformers.PretrainedConfig(**(stored.get("text_config") or {}) | stored)
        return transformers.GenerationConfig.from_model_config(config)
