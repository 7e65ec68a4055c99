"""Adapters that no longer fit their engine, and so go wrong on every model without raising."""

from tokparity.backends.kinds import _transformers_weights, llama_cpp, llama_server, minijinja, tokenizers, transformers


class ShiftsIds(tokenizers.Tokenizers):
    def encode(self, texts, wrap):
        return [tuple(token_id + 1 for token_id in ids) for ids in super().encode(texts, wrap)]


class RefusesEverything(tokenizers.Tokenizers):
    def __init__(self, source):
        raise ValueError("unknown option")


class NeverWraps(tokenizers.Tokenizers):
    def encode(self, texts, wrap):
        return super().encode(texts, False)


class ReadsNoStops(llama_cpp.LlamaCpp):
    def describe(self):
        return super().describe() | {"stops": []}


class CutsChats(llama_cpp.LlamaCpp):
    def encode_chat(self, chat, rendered):
        return super().encode_chat(chat, rendered)[:-1]


class LosesTheStopToken(llama_cpp.LlamaCpp):
    def generate(self, *arguments):
        return [reply | {"ids": reply["ids"][:-1]} for reply in super().generate(*arguments)]


class OpensNoReply(minijinja.MiniJinja):
    def render(self, chat):
        return super().render(chat | {"add_generation_prompt": False})


class MissesCalls(llama_server.LlamaServer):
    def answer(self, probe, requests):
        return [answer | {"calls": []} for answer in super().answer(probe, requests)]


class BuildsNothing(transformers.Transformers):
    def use_toy_model(self, task, *arguments):
        return {"error": "TypeError: unexpected keyword argument"}


class NeverSeesAStop(_transformers_weights.TransformersWeights):
    def stop_probability(self, ids, stop_ids):
        return 0.0
