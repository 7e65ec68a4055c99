"""A GGUF through llama.cpp's C interface."""

from __future__ import annotations

import codecs
import ctypes
import hashlib
import math
import os
from array import array
from functools import partial
from typing import Any

from tokparity.backends.kind import EVERYTHING, Kind, extra
from tokparity.backends.kinds import llama_server
from tokparity.backends.protocol import Chat, Description, Engine, Ids, Prompt, Reply, Source, lazy, unpack

llama = lazy("llama_cpp")
KIND = Kind(
    name="gguf",
    title="llama.cpp",
    target=f"{__name__}:LlamaCpp",
    reads="gguf",
    can=EVERYTHING,
    distribution="llama-cpp-python",
    package="llama_cpp",
    limits="runs on a GGUF: --gguf FILE or convert",
    install=f"{llama_server.KIND.install}, or {extra('llama-cpp', 'a C++ compiler')}",
    by_default=True,
    reads_eot=True,
    stand_in=llama_server.FOR_THE_LIBRARY,
    description="The model's GGUF in llama.cpp's tokenizer and stop rule.",
    order=60,
    is_deployed=True,
    stop_setting=llama_server.KIND.stop_setting,
    start=llama_server.KIND.start,
)
_log: list[str] = []


def _record(level: int, text: bytes, _: object) -> None:
    # The log is the only place where llama.cpp says why it refused a file.
    if b"error" in text or b"fail" in text or b"invalid" in text:
        _log.append(text.decode(errors="replace").strip())


def _load(path: str, *, vocab_only: bool) -> Any:
    _log.clear()
    parameters = llama.llama_model_default_params()
    parameters.vocab_only, parameters.n_gpu_layers = vocab_only, 0
    if not (model := llama.llama_model_load_from_file(os.fsencode(path), parameters)):
        raise ValueError(_log[0].rpartition("error loading model: ")[2] if _log else "llama.cpp refused the file")
    return model


def _token_array(ids: Ids) -> Any:
    return (llama.llama_token * len(ids)).from_buffer(array("i", ids))


class LlamaCpp(Engine):
    log_callback: Any  # held here, or it would be collected

    @classmethod
    def prepare(cls) -> None:
        cls.log_callback = llama.llama_log_callback(_record)
        llama.llama_log_set(cls.log_callback, None)
        llama.llama_backend_init()

    def __init__(self, source: Source) -> None:
        self.model = _load(source["path"], vocab_only=True)
        self.vocab = llama.llama_model_get_vocab(self.model)
        self.size = llama.llama_vocab_n_tokens(self.vocab)
        self.probes: dict[str, Any] = {}
        self.ids = (llama.llama_token * 4096)()
        self.text = ctypes.create_string_buffer(65536)

    def describe(self) -> Description:
        vocab, every_id = self.vocab, range(self.size)
        roles = {"bos": llama.llama_vocab_bos, "eos": llama.llama_vocab_eos, "pad": llama.llama_vocab_pad}
        infill = {role: getattr(llama, f"llama_vocab_fim_{role[:3]}") for role in ("prefix", "suffix", "middle")}
        commit = ctypes.CFUNCTYPE(ctypes.c_char_p)(("ggml_commit", llama.llama_cpp._lib))
        return {
            "build": f"llama.cpp {commit().decode().removesuffix('-dirty')}",
            "size": self.size,
            "roles": self._ids(roles),
            "infill": self._ids(infill),
            "stops": [token_id for token_id in every_id if llama.llama_vocab_is_eog(vocab, token_id)],
            # general.name can change these.
            "state": hashlib.sha256(array("i", map(partial(llama.llama_vocab_get_attr, vocab), every_id))).hexdigest(),
        }

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return list(map(unpack, self.encode_packed(texts, wrap)))

    def encode_packed(self, texts: list[str], wrap: bool) -> list[bytes]:
        results = []
        for text in texts:
            data = text.encode()
            while (count := llama.llama_tokenize(self.vocab, data, len(data), self.ids, len(self.ids), wrap, True)) < 0:
                self.ids = (llama.llama_token * -count)()
            results.append(ctypes.string_at(self.ids, count * ctypes.sizeof(llama.llama_token)))
        return results

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return [self._detokenize(ids, skip_special) for ids in sequences]

    def pieces(self, ids: list[int]) -> list[str]:
        get_text = llama.llama_vocab_get_text
        return [get_text(self.vocab, at).decode(errors="replace") if at < self.size else "" for at in ids]

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        """As llama-server does it: drop the template's BOS if the GGUF adds one, then add special tokens."""
        if llama.llama_vocab_get_add_bos(self.vocab) and (bos := llama.llama_vocab_bos(self.vocab)) >= 0:
            rendered = rendered.removeprefix(self.pieces([bos])[0])
        return self.encode([rendered], True)[0]

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        if probe not in self.probes:
            self.probes[probe] = _load(probe, vocab_only=False)
        return [self._reply(self.probes[probe], prompt) for prompt in prompts]

    def close(self) -> None:
        for model in (self.model, *self.probes.values()):
            llama.llama_model_free(model)

    def _ids(self, getters: dict[str, Any]) -> dict[str, int | None]:
        return {role: None if (token_id := get(self.vocab)) < 0 else token_id for role, get in getters.items()}

    def _detokenize(self, ids: Ids, skip_special: bool) -> str:
        # llama.cpp aborts the process on an id outside the vocabulary.
        tokens = _token_array(ids if max(ids, default=0) < self.size else tuple(i for i in ids if i < self.size))
        while True:
            room = self.text, len(self.text)
            length = llama.llama_detokenize(self.vocab, tokens, len(tokens), *room, False, not skip_special)
            if length >= 0:
                return ctypes.string_at(self.text, length).decode(errors="replace")
            self.text = ctypes.create_string_buffer(-2 * length)

    def _reply(self, model: Any, prompt: Prompt) -> Reply:
        """The loop of llama.cpp's own programs: decode, sample, stop on an end-of-generation token, else emit."""
        vocab = llama.llama_model_get_vocab(model)
        parameters = llama.llama_context_default_params()
        parameters.n_ctx = parameters.n_batch = len(prompt["ids"]) + prompt["limit"] + 32
        parameters.n_ubatch = 32
        parameters.n_threads = parameters.n_threads_batch = 1
        if not (context := llama.llama_init_from_model(model, parameters)):
            raise ValueError(_log[-1] if _log else "llama.cpp could not make a context")
        sampler, utf8 = _sampler(vocab), codecs.getincrementaldecoder("utf-8")("replace")
        ids: list[int] = []
        chunks: list[str] = []
        try:
            while len(ids) < prompt["limit"]:
                tokens = _token_array((ids[-1],) if ids else prompt["ids"])
                if status := llama.llama_decode(context, llama.llama_batch_get_one(tokens, len(tokens))):
                    raise ValueError(f"llama_decode returned {status}")
                ids.append(llama.llama_sampler_sample(sampler, context, -1))
                if llama.llama_vocab_is_eog(vocab, ids[-1]):
                    break
                length = llama.llama_token_to_piece(vocab, ids[-1], self.text, len(self.text), 0, False)
                chunks.append(utf8.decode(self.text.raw[:length]))
        finally:
            llama.llama_sampler_free(sampler)
            llama.llama_free(context)
        return {"ids": tuple(ids), "chunks": chunks}


def _sampler(vocab: Any) -> Any:
    """Greedy, after the GGUF's suppressed tokens are ruled out as llama.cpp's programs rule them out."""
    chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    count = ctypes.c_int32()
    suppressed = llama.llama_vocab_get_suppress_tokens(vocab, ctypes.byref(count))
    if count.value:
        biases = (llama.llama_logit_bias * count.value)(*[(token, -math.inf) for token in suppressed[: count.value]])
        size = llama.llama_vocab_n_tokens(vocab)
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_logit_bias(size, count.value, biases))
    llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_greedy())
    return chain
