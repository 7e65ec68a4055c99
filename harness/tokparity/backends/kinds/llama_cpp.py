"""Runs a GGUF through llama.cpp's C interface, which llama-cpp-python binds."""

from __future__ import annotations

import codecs
import ctypes
import hashlib
import math
import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from tokparity.backends.kind import EVERYTHING, Kind, install_extra
from tokparity.backends.kinds import llama_server
from tokparity.backends.protocol import (
    Chat,
    Description,
    Engine,
    Ids,
    Prompt,
    Reply,
    Source,
    WeightsRunner,
    lazy,
    unpack,
)

llama = lazy("llama_cpp")
KIND = Kind(
    name="gguf",
    title="llama.cpp",
    target=f"{__name__}:LlamaCpp",
    weights_target=f"{__name__}:LlamaCppWeights",
    reads="gguf",
    can=EVERYTHING,
    distribution="llama-cpp-python",
    supported="from llama-cpp-python 0.3.38",
    package="llama_cpp",
    limits="runs on a GGUF: --gguf FILE or convert",
    install=f"{llama_server.KIND.install}, or {install_extra('llama-cpp', 'a C++ compiler')}",
    by_default=True,
    reads_eot=True,
    stand_in=llama_server.FOR_THE_LIBRARY,
    description="The model's GGUF in llama.cpp's tokenizer and stop rule.",
    order=60,
    is_deployed=True,
    stop_setting=llama_server.KIND.stop_setting,
    start=llama_server.KIND.start,
    start_from_hub=llama_server.KIND.start_from_hub,
)
_GPU_DEVICE = 1  # GGML_BACKEND_DEVICE_TYPE_GPU
_logged_errors: list[str] = []


def _record_error(level: int, text: bytes, _: object) -> None:
    """Keep the errors in llama.cpp's log, which is the only place where it says why it refused a file."""
    if b"error" in text or b"fail" in text or b"invalid" in text:
        _logged_errors.append(text.decode(errors="replace").strip())


def _load(path: str, *, vocab_only: bool, on_gpu: bool = False) -> Any:
    _logged_errors.clear()
    parameters = llama.llama_model_default_params()
    parameters.vocab_only = vocab_only
    parameters.n_gpu_layers = -1 if on_gpu else 0
    model = llama.llama_model_load_from_file(os.fsencode(path), parameters)
    if model:
        return model
    if _logged_errors:
        raise ValueError(_logged_errors[0].rpartition("error loading model: ")[2])
    raise ValueError("llama.cpp refused the file")


def _token_array(ids: Ids) -> Any:
    return (llama.llama_token * len(ids)).from_buffer(array("i", ids))


@contextmanager
def _context(model: Any, tokens: int, *, threads: int = 1, step: int = 32) -> Iterator[Any]:
    """Make a context with room for this many tokens, of which `step` are computed at once."""
    parameters = llama.llama_context_default_params()
    parameters.n_ctx = parameters.n_batch = tokens + step
    parameters.n_ubatch = step
    parameters.n_threads = parameters.n_threads_batch = threads
    context = llama.llama_init_from_model(model, parameters)
    if not context:
        raise ValueError(_logged_errors[-1] if _logged_errors else "llama.cpp could not make a context")
    try:
        yield context
    finally:
        llama.llama_free(context)


def _decode(context: Any, ids: Ids) -> None:
    tokens = _token_array(ids)
    if status := llama.llama_decode(context, llama.llama_batch_get_one(tokens, len(tokens))):
        raise ValueError(f"llama_decode returned {status}")


class LlamaCpp(Engine):
    """The adapter for llama.cpp as a library. It loads only the vocabulary of the release's GGUF."""

    log_callback: Any  # it is held here, or Python would collect it while llama.cpp still calls it

    @classmethod
    def prepare(cls) -> None:
        cls.log_callback = llama.llama_log_callback(_record_error)
        llama.llama_log_set(cls.log_callback, None)
        llama.llama_backend_init()

    def __init__(self, source: Source) -> None:
        self.model = _load(source["path"], vocab_only=True)
        self.vocab = llama.llama_model_get_vocab(self.model)
        self.size = llama.llama_vocab_n_tokens(self.vocab)
        self.probes: dict[str, Any] = {}
        # Given a buffer that is too small, llama.cpp returns the size that it needs, as a negative number.
        self.id_buffer = (llama.llama_token * 4096)()
        self.text_buffer = ctypes.create_string_buffer(65536)

    def describe(self) -> Description:
        vocab = self.vocab
        commit = ctypes.CFUNCTYPE(ctypes.c_char_p)(("ggml_commit", llama.llama_cpp._lib))()
        # The GGUF's general.name can change the tokens' attributes.
        attributes = array("i", map(partial(llama.llama_vocab_get_attr, vocab), range(self.size)))
        return {
            "build": f"llama.cpp {commit.decode().removesuffix('-dirty')}",
            "size": self.size,
            "roles": self._role_ids(bos=llama.llama_vocab_bos, eos=llama.llama_vocab_eos, pad=llama.llama_vocab_pad),
            "infill": self._role_ids(
                prefix=llama.llama_vocab_fim_pre, suffix=llama.llama_vocab_fim_suf, middle=llama.llama_vocab_fim_mid
            ),
            "stops": [token_id for token_id in range(self.size) if llama.llama_vocab_is_eog(vocab, token_id)],
            "state": hashlib.sha256(attributes).hexdigest(),
        }

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return list(map(unpack, self.encode_packed(texts, wrap)))

    def encode_packed(self, texts: list[str], wrap: bool) -> list[bytes]:
        results = []
        for text in texts:
            data = text.encode()
            while True:
                buffer = self.id_buffer
                count = llama.llama_tokenize(self.vocab, data, len(data), buffer, len(buffer), wrap, True)
                if count >= 0:
                    break
                self.id_buffer = (llama.llama_token * -count)()
            results.append(ctypes.string_at(buffer, count * ctypes.sizeof(llama.llama_token)))
        return results

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return [self._detokenize(ids, skip_special) for ids in sequences]

    def pieces(self, ids: list[int]) -> list[str]:
        get_text = partial(llama.llama_vocab_get_text, self.vocab)
        return [get_text(token_id).decode(errors="replace") if token_id < self.size else "" for token_id in ids]

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        """Encode as llama-server does: drop the template's BOS if the GGUF adds one, and then add special tokens."""
        bos = llama.llama_vocab_bos(self.vocab)
        if llama.llama_vocab_get_add_bos(self.vocab) and bos >= 0:
            rendered = rendered.removeprefix(self.pieces([bos])[0])
        return self.encode([rendered], True)[0]

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        if probe not in self.probes:
            self.probes[probe] = _load(probe, vocab_only=False)
        return [self._reply(self.probes[probe], prompt) for prompt in prompts]

    def close(self) -> None:
        for model in (self.model, *self.probes.values()):
            llama.llama_model_free(model)

    def _role_ids(self, **getters: Any) -> dict[str, int | None]:
        """Ask for each role's token. llama.cpp gives a negative id for a role that has none."""
        ids = {role: get_id(self.vocab) for role, get_id in getters.items()}
        return {role: token_id if token_id >= 0 else None for role, token_id in ids.items()}

    def _detokenize(self, ids: Ids, skip_special: bool) -> str:
        # llama.cpp aborts the process on an id outside the vocabulary.
        if max(ids, default=0) >= self.size:
            ids = tuple(token_id for token_id in ids if token_id < self.size)
        tokens = _token_array(ids)
        show_special = not skip_special
        while True:
            buffer = self.text_buffer
            length = llama.llama_detokenize(self.vocab, tokens, len(tokens), buffer, len(buffer), False, show_special)
            if length >= 0:
                return ctypes.string_at(buffer, length).decode(errors="replace")
            self.text_buffer = ctypes.create_string_buffer(-2 * length)

    def _reply(self, model: Any, prompt: Prompt) -> Reply:
        """Run the loop of llama.cpp's own programs: decode, sample, and stop at an end-of-generation token."""
        vocab = llama.llama_model_get_vocab(model)
        sampler = _greedy_sampler(vocab)
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        buffer = self.text_buffer
        ids: list[int] = []
        chunks: list[str] = []
        try:
            with _context(model, len(prompt["ids"]) + prompt["limit"]) as context:
                while len(ids) < prompt["limit"]:
                    _decode(context, (ids[-1],) if ids else prompt["ids"])
                    ids.append(llama.llama_sampler_sample(sampler, context, -1))
                    if llama.llama_vocab_is_eog(vocab, ids[-1]):
                        break
                    length = llama.llama_token_to_piece(vocab, ids[-1], buffer, len(buffer), 0, False)
                    chunks.append(utf8.decode(buffer.raw[:length]))
        finally:
            llama.llama_sampler_free(sampler)
        return {"ids": tuple(ids), "chunks": chunks}


class LlamaCppWeights(WeightsRunner):
    """Runs the real weights of a GGUF."""

    @classmethod
    def prepare(cls) -> None:
        LlamaCpp.prepare()

    def free_gpu_memory(self) -> int:
        """Ask ggml, whose functions llama-cpp-python does not bind."""
        library, pointer = llama.llama_cpp._lib, ctypes.c_void_p
        device = ctypes.CFUNCTYPE(pointer, ctypes.c_int)(("ggml_backend_dev_by_type", library))(_GPU_DEVICE)
        if not device:
            return 0
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        measure = ctypes.CFUNCTYPE(None, pointer, pointer, pointer)(("ggml_backend_dev_memory", library))
        measure(device, ctypes.byref(free), ctypes.byref(total))
        return free.value

    def missing_tensors(self) -> list[str]:
        _ = self._model  # llama.cpp refuses a file that lacks one
        return []

    def stop_probability(self, ids: Ids, stop_ids: list[int]) -> float:
        import numpy as np

        with self._context(len(ids)) as context:
            logits = self._next_logits(context, ids).astype(np.float64)
        weights = np.exp(logits - logits.max())
        return float(weights[[token_id for token_id in stop_ids if token_id < len(weights)]].sum() / weights.sum())

    def reply(self, prompt: Ids, stop_ids: list[int], limit: int) -> Ids:
        with self._context(len(prompt) + limit) as context:
            ids = [int(self._next_logits(context, prompt).argmax())]
            while len(ids) < limit and ids[-1] not in stop_ids:
                ids.append(int(self._next_logits(context, (ids[-1],)).argmax()))
        return tuple(ids)

    def close(self) -> None:
        if model := vars(self).pop("_model", None):
            llama.llama_model_free(model)

    @cached_property
    def _model(self) -> Any:
        return _load(self.source["path"], vocab_only=False, on_gpu=self.source["on_gpu"])

    def _context(self, tokens: int) -> Any:
        return _context(self._model, tokens, threads=self.source["threads"], step=128)

    def _next_logits(self, context: Any, ids: Ids) -> Any:
        """Return a view of the context's logits after these ids, which lasts until the context is used again."""
        import numpy as np

        _decode(context, ids)
        size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (size,))


def _greedy_sampler(vocab: Any) -> Any:
    """Make a greedy sampler that rules out the GGUF's suppressed tokens, as llama.cpp's own programs do."""
    chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    count = ctypes.c_int32()
    suppressed = llama.llama_vocab_get_suppress_tokens(vocab, ctypes.byref(count))
    if count.value:
        biases = (llama.llama_logit_bias * count.value)(*[(token, -math.inf) for token in suppressed[: count.value]])
        size = llama.llama_vocab_n_tokens(vocab)
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_logit_bias(size, count.value, biases))
    llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_greedy())
    return chain
