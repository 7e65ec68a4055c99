"""Runs a model folder in ExLlamaV2. Its tokenizer runs anywhere, and its generators run only with CUDA."""

from __future__ import annotations

import functools
import json
import os
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from tokparity.backends.kind import EVERYTHING, Capability, Kind, StopSetting, install_extra
from tokparity.backends.protocol import Description, Engine, Ids, Prompt, Reply, Source, UnsupportedError, lazy

torch = lazy("torch")
library = lazy("exllamav2")
KIND = Kind(
    name="exllamav2",
    title="ExLlamaV2",
    target=f"{__name__}:ExLlama",
    reads="exl2",
    can=EVERYTHING & ~Capability.WRAP,
    distribution="exllamav2",
    supported="0.3.2",
    install=install_extra("exllamav2", "torch"),
    limits="generates only with CUDA",
    by_default=True,
    family="tokenizers",
    reads_config_ids=True,
    description="ExLlamaV2's tokenizer, and its generator where there is a GPU.",
    order=80,
    is_deployed=True,
    stop_setting=StopSetting(lambda stops: f"stop_conditions={list(stops.texts)}", "In each job"),
)
_EXTENSION = "exllamav2_ext"
_ATTENTION = "torch.nn.attention.bias"  # it imports torch's compiler, and ExLlamaV2 can do without it
_PAGE = 256  # a cache's length must be a multiple of this


class _NotLoaded(ModuleType):
    """Stands in for a module that only generation needs, such as the CUDA extension, which takes minutes to build."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{self.__name__} is not loaded, so it has no {name}")


def _library_with_extension() -> Any:
    """Import ExLlamaV2 afresh, this time building or loading the real extension."""
    if isinstance(sys.modules.get(_EXTENSION), _NotLoaded):
        del sys.modules[_ATTENTION]
        for name in [name for name in sys.modules if name.partition(".")[0] in ("exllamav2", _EXTENSION)]:
            del sys.modules[name]
        # A CUDA toolkit may lack headers that torch's own packages ship, such as cusparse.h.
        headers = Path(sysconfig.get_path("purelib")).glob("nvidia/cu[0-9]*/include")
        os.environ["CPATH"] = os.pathsep.join(filter(None, [os.environ.get("CPATH"), *map(str, headers)]))
        # torch looks for ninja on PATH, and the environment may not be activated.
        os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
    import exllamav2.generator

    return exllamav2


def _stop_ids(config: Any, tokenizer: Any) -> list[int]:
    """Return a careful caller's stop_conditions: the EOS ids in config.json and generation_config.json."""
    listed = json.loads(Path(config.model_config).read_bytes()).get("eos_token_id")
    generation = getattr(config, "generation_config", None) or {}
    ids = [tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [])]
    ids += generation.get("eos_token_id") or []
    return sorted({token_id for token_id in ids if token_id is not None})


class ExLlama(Engine):
    """The adapter for ExLlamaV2. It imports the library without its CUDA extension until it has to generate."""

    @classmethod
    def prepare(cls) -> None:
        sys.modules.update({name: _NotLoaded(name) for name in (_EXTENSION, _ATTENTION)})
        super().prepare()

    def __init__(self, source: Source) -> None:
        self.config = library.ExLlamaV2Config()
        self.config.model_dir = source["path"]
        try:
            self.config.prepare(no_tensors=True)
        except (ValueError, TypeError, KeyError, AssertionError):
            self._require_known_architecture()
            raise
        self._require_known_architecture()
        try:
            self.tokenizer = library.ExLlamaV2Tokenizer(self.config)
        except AttributeError as error:
            if "Unigram" in str(error):
                raise UnsupportedError("ExLlamaV2 does not read Unigram tokenizers") from error
            raise
        # Each decoding asks for the size, and tokenizers before 0.23 copies the whole vocabulary to answer.
        self.tokenizer.tokenizer_model.vocab_size = functools.cache(self.tokenizer.tokenizer_model.vocab_size)

    def _require_known_architecture(self) -> None:
        """ExLlamaV2 reads an unknown architecture as Llama, and itself raises only if Llama's keys are missing."""
        architecture = getattr(self.config, "architecture", "")
        if not architecture or (hasattr(self.config, "arch") and self.config.arch.arch_string != architecture):
            raise UnsupportedError(f"ExLlamaV2 does not know the architecture {architecture or ''}".strip())

    def describe(self) -> Description:
        tokenizer = self.tokenizer
        pad = None if (tokenizer.pad_token_id or 0) < 0 else tokenizer.pad_token_id
        description: Description = {
            "size": tokenizer.get_vocab_size(),
            "roles": {"bos": tokenizer.bos_token_id, "eos": tokenizer.eos_token_id, "pad": pad},
            "stops": _stop_ids(self.config, tokenizer),
            "state": str(self.config.vocab_size),
            "never_decoded": [] if pad is None else [pad],
            "default_stops": [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id],
        }
        if torch.cuda.is_available():
            description["device"] = torch.cuda.get_device_name()
        else:
            description["cannot_generate"] = "no CUDA device"
        return description

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [tuple(self.tokenizer.encode(text, encode_special_tokens=True)[0].tolist()) for text in texts]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        # Splitting one tensor is faster than making one for each sequence.
        all_ids = torch.tensor([token_id for ids in sequences for token_id in ids], dtype=torch.long)
        tensors = all_ids.split([len(ids) for ids in sequences])
        return [self.tokenizer.decode(ids, decode_special_tokens=not skip_special) for ids in tensors]

    def pieces(self, ids: list[int]) -> list[str]:
        added_tokens = self.tokenizer.extended_id_to_piece
        model = self.tokenizer.tokenizer_model
        return [added_tokens.get(token_id) or model.id_to_piece(token_id) or "" for token_id in ids]

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        """With `default_stops`, run the streaming generator as it is. Otherwise give the dynamic one all stop ids."""
        try:
            exllama = _library_with_extension()
        except Exception as error:
            raise ImportError(f"ExLlamaV2's CUDA extension did not build: {str(error)[-200:]}") from error
        config = exllama.ExLlamaV2Config(probe)
        config.max_seq_len = _PAGE * (2 + max(len(prompt["ids"]) + prompt["limit"] for prompt in prompts) // _PAGE)
        config.max_input_len = _PAGE
        model = exllama.ExLlamaV2(config)
        model.load(progress=False)
        try:
            tokenizer, cache = exllama.ExLlamaV2Tokenizer(config), exllama.ExLlamaV2Cache(model)
            greedy = exllama.generator.ExLlamaV2Sampler.Settings.greedy()
            if default_stops:
                streaming = exllama.generator.ExLlamaV2StreamingGenerator(model, cache, tokenizer)
                return [_streamed_reply(streaming, greedy, prompt) for prompt in prompts]
            dynamic = exllama.generator.ExLlamaV2DynamicGenerator(model, cache, tokenizer, paged=False)
            options = {"gen_settings": greedy, "stop_conditions": _stop_ids(config, tokenizer)}
            new_job = exllama.generator.ExLlamaV2DynamicJob
            jobs = (new_job(torch.tensor([prompt["ids"]]), prompt["limit"], **options) for prompt in prompts)
            return [_dynamic_reply(dynamic, job) for job in jobs]
        finally:
            model.unload()


def _dynamic_reply(generator: Any, job: Any) -> Reply:
    """Run one job of the dynamic generator to its end."""
    ids: list[int] = []
    chunks: list[str] = []
    generator.enqueue(job)
    while generator.num_remaining_jobs():
        for result in generator.iterate():
            chunks.append(result.get("text", ""))
            # What was held back, the stop token included, comes with the last result.
            for part in (result, result.get("held", {})):
                ids += part["token_ids"][0].tolist() if "token_ids" in part else []
    return {"ids": tuple(ids), "chunks": chunks}


def _streamed_reply(generator: Any, settings: Any, prompt: Prompt) -> Reply:
    """Run the streaming generator until it stops or reaches the prompt's limit."""
    chunks: list[str] = []
    generator.begin_stream_ex(torch.tensor([prompt["ids"]]), settings)
    for _ in range(prompt["limit"]):
        result = generator.stream_ex()
        chunks.append(result["chunk"])
        if result["eos"]:
            break
    return {"ids": tuple(generator.sequence_ids[0, len(prompt["ids"]) :].tolist()), "chunks": chunks}
