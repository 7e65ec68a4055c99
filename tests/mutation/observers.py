"""What each engine does with a release, asked through its own interface and not through tokparity's adapters.

They run in tokparity's workers only so that an abort does not end the run. Each returns what the engine does with
ordinary input, and apart from that what it merely says of itself.
"""

import ctypes
import os
from pathlib import Path

os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the check runs beside these, and needs the cores

CHAT = [{"role": "user", "content": "Is it far?"}, {"role": "assistant", "content": "Not very."}]
NOT_SHIPPED = "not shipped"  # a release need not have a SentencePiece model


class Observer:
    def __init__(self, path):
        self.path = Path(path)

    def close(self):
        pass


class Tokenizers(Observer):
    def observe(self, texts):
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.path / "tokenizer.json"))
        ids = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
        every_id = [[at] for at in range(tokenizer.get_vocab_size())]  # a model can write any
        return {"ids": ids, "text": tokenizer.decode_batch(ids + every_id, skip_special_tokens=False)}, {}


class SentencePiece(Observer):
    def observe(self, texts):
        from sentencepiece import SentencePieceProcessor

        if not (self.path / "tokenizer.model").exists():
            return NOT_SHIPPED
        processor = SentencePieceProcessor(model_file=str(self.path / "tokenizer.model"))
        ids = processor.encode(texts)
        return {"ids": ids, "text": processor.decode(ids)}, {"roles": [processor.bos_id(), processor.eos_id()]}


class Transformers(Observer):
    def observe(self, texts):
        from safetensors.numpy import load_file
        from transformers import AutoConfig, AutoTokenizer, GenerationConfig

        tokenizer = AutoTokenizer.from_pretrained(self.path)
        ids = tokenizer(texts)["input_ids"]
        does = {"ids": ids, "text": tokenizer.batch_decode(ids)}
        says = {"roles": [getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "unk", "pad")]}
        says["size"] = len(tokenizer)
        says["skipped"] = tokenizer.batch_decode(ids, skip_special_tokens=True)
        if tokenizer.chat_template:
            chats = [
                tokenizer.apply_chat_template(CHAT[:1], add_generation_prompt=True),
                tokenizer.apply_chat_template(CHAT),
            ]
            does["chat"] = [chat["input_ids"] for chat in chats]
        config = AutoConfig.from_pretrained(self.path)
        has_own = (self.path / "generation_config.json").exists()
        settings = (
            GenerationConfig.from_pretrained(self.path) if has_own else GenerationConfig.from_model_config(config)
        )
        if (self.path / "model.safetensors").exists():
            (embeddings,) = load_file(self.path / "model.safetensors").values()
            if config.vocab_size != len(embeddings) or max(map(max, filter(None, ids))) >= len(embeddings):
                raise ValueError("the model would not load, or would not take these ids")
        says["config"] = [
            getattr(item, f"{role}_token_id", None) for item in (config, settings) for role in ("bos", "eos", "pad")
        ]
        does["stops"] = (
            [settings.eos_token_id] if isinstance(settings.eos_token_id, int) else settings.eos_token_id or []
        )
        return does, says


class ExLlama(Observer):
    def observe(self, texts):
        from tokparity.backends.kinds import exllamav2

        exllamav2.ExLlama.prepare()  # so that it is imported without compiling its extension
        library = exllamav2.library

        config = library.ExLlamaV2Config()
        config.model_dir = str(self.path)
        config.prepare(no_tensors=True)
        tokenizer = library.ExLlamaV2Tokenizer(config)
        ids = [tokenizer.encode(text, encode_special_tokens=True)[0] for text in texts]
        does = {"ids": [item.tolist() for item in ids], "stops": [tokenizer.eos_token_id]}
        return does, {"roles": [tokenizer.bos_token_id, tokenizer.pad_token_id]}


class LlamaCpp(Observer):
    def observe(self, texts):
        import llama_cpp
        from llama_cpp._internals import LlamaModel
        from llama_cpp.llama_chat_format import Jinja2ChatFormatter

        parameters = llama_cpp.llama_model_default_params()
        parameters.vocab_only = True
        model = LlamaModel(path_model=str(self.path / "model.gguf"), params=parameters, verbose=False)
        ids = [model.tokenize(text.encode(), add_bos=True, special=True) for text in texts]
        does = {"ids": ids, "streamed": [model.detokenize(item, special=True) for item in ids], "text": []}
        buffer = ctypes.create_string_buffer(2**16)
        for text in texts:
            item = model.tokenize(text.encode(), add_bos=False, special=True)
            tokens = (llama_cpp.llama_token * len(item))(*item)
            length = llama_cpp.llama_detokenize(model.vocab, tokens, len(item), buffer, len(buffer), False, True)
            does["text"].append(ctypes.string_at(buffer, length).decode(errors="replace"))
        does["stops"] = [at for at in range(model.n_vocab()) if llama_cpp.llama_vocab_is_eog(model.vocab, at)]
        roles = [model.token_bos(), model.token_eos()]
        if template := model.metadata().get("tokenizer.chat_template"):
            bos, eos = (model.token_get_text(at) if at >= 0 else "" for at in roles)
            does["chat"] = [
                Jinja2ChatFormatter(template, eos, bos, add_generation_prompt=len(chat) == 1)(messages=chat).prompt
                for chat in (CHAT[:1], CHAT)
            ]
        says = {"roles": roles, "skipped": [model.detokenize(item, special=False) for item in ids]}
        model.close()
        return does, says
