from pathlib import Path

from tokenizers import Tokenizer

from tokparity.backends.protocol import Engine, UnsupportedError


class Plain(Engine):
    def __init__(self, source):
        if not (file := Path(source["path"], "tokenizer.json")).exists():
            raise UnsupportedError("Plain needs tokenizer.json")
        self.inner = Tokenizer.from_file(str(file))

    def describe(self):
        return {"size": self.inner.get_vocab_size(), "roles": {"bos": self.inner.token_to_id("<|start|doc|>")}}

    def encode(self, texts, wrap):
        return [tuple(encoding.ids) for encoding in self.inner.encode_batch(texts, add_special_tokens=wrap)]

    def encode_chat(self, chat, rendered):
        return self.encode([rendered], False)[0]

    def decode(self, sequences, skip_special):
        return [self.inner.decode(ids, skip_special) for ids in sequences]

    def pieces(self, ids):
        return [self.inner.id_to_token(token_id) or "" for token_id in ids]
