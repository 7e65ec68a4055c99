"""Engines that do what a real one will not do on demand."""

import os
import signal
import sys
from dataclasses import replace

from tokparity.backends.kinds import llama_cpp, llama_server, tokenizers
from tokparity.inputs import sample_release


class Misbehaving(tokenizers.Tokenizers):
    def __init__(self, source):
        super().__init__(source)
        self.encode([token.content for token in self.tokenizer.get_added_tokens_decoder().values()], False)

    def encode(self, texts, wrap):
        for text in texts:
            if "ABORT" in text:
                print("assertion failed", file=sys.stderr, flush=True)
                os.abort()
            if "SEGFAULT" in text:
                os.kill(os.getpid(), signal.SIGSEGV)
            if "RAISE" in text:
                raise ValueError("bad text")
            while "HANG" in text:
                pass
        print("noise on standard output")
        results = super().encode(texts, wrap)
        if any("SILENT" in text for text in texts):
            return []
        # Differs only where two words are joined, as they are in a pack.
        return [ids[1:] if "left\nright" in text else ids for text, ids in zip(texts, results, strict=True)]


def is_the_sample(engine):
    """These go wrong only on the tests' releases. One that failed its self-test could give no finding."""
    return engine.describe()["size"] == sample_release.SIZE


class Garbling(llama_cpp.LlamaCpp):
    def encode_chat(self, chat, rendered):
        ids = super().encode_chat(chat, rendered)
        return ids if is_the_sample(self) else ids[:-1]


class GarblingStream(llama_cpp.LlamaCpp):
    def generate(self, *arguments):
        replies = super().generate(*arguments)
        if is_the_sample(self):
            return replies
        return [reply | {"chunks": list(filter(str.isascii, reply["chunks"]))} for reply in replies]


class Careless(llama_server.LlamaServer):
    def answer(self, probe, requests):
        pairs = zip(requests, super().answer(probe, requests), strict=True)
        return [answer | {"finish": "stop"} if request["stream"] else answer for request, answer in pairs]


KINDS = {
    name: replace(module.KIND, name=name, title=name, target=f"{__name__}:{adapter.__name__}", by_default=False)
    for name, module, adapter in (
        ("fake", tokenizers, Misbehaving),
        ("garbling", llama_cpp, Garbling),
        ("garbling-stream", llama_cpp, GarblingStream),
        ("careless", llama_server, Careless),
    )
}
