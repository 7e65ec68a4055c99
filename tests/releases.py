"""Small healthy releases with real, freshly trained tokenizers, for tests to plant faults in."""

import base64
import copy
import functools
import io
import json

import gguf
import numpy as np
import safetensors.numpy
import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tokparity.inputs import corpus
from tokparity.release.terms import LETTERS

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
MARKERS = ["<|start|doc|>", "<|end|doc|>", "<|open|>", "<|close|>", "<|spare|0|>", "<|spare|1|>"]
BOS, EOS, OPEN, CLOSE, SPARE, OTHER_SPARE = MARKERS
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|open|>{{ message.role }}\n{{ message.content }}<|close|>{{ '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}<|open|>assistant{{ '\\n' }}{% endif %}"
)
TRAINING_TEXT = [
    *corpus.CODE,
    *list(corpus.PROSE.values())[:8],
    *["the river and the town  are near the water\n\n\nbecause it flows east, it's 1,200 km\n\n"] * 8,
]


class Release:
    """`files` holds the folder by file name, `gguf` the GGUF's metadata, and `entry` the keys for models.yaml."""

    def __init__(self, tokenizer, gguf_keys):
        self.tokenizer = json.loads(tokenizer.to_str())
        ids = tokenizer.get_vocab()
        self.tokenizer_config = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": BOS,
            "eos_token": CLOSE,
            "chat_template": TEMPLATE,
            "added_tokens_decoder": {
                str(record["id"]): {key: value for key, value in record.items() if key != "id"}
                for record in self.tokenizer["added_tokens"]
            },
        }
        self.config = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": len(ids),
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "rms_norm_eps": 1e-5,
            "bos_token_id": ids[BOS],
            "eos_token_id": ids[CLOSE],
        }
        self.generation_config = {"bos_token_id": ids[BOS], "eos_token_id": [ids[CLOSE], ids[EOS]]}
        self.files = {
            "tokenizer.json": self.tokenizer,
            "tokenizer_config.json": self.tokenizer_config,
            "config.json": self.config,
            "generation_config.json": self.generation_config,
        }
        self.gguf = {
            "general.name": "Small",
            "tokenizer.ggml.tokens": sorted(ids, key=ids.get),
            "tokenizer.ggml.bos_token_id": ids[BOS],
            "tokenizer.ggml.eos_token_id": ids[CLOSE],
            "tokenizer.ggml.eot_token_id": ids[EOS],
            "tokenizer.ggml.add_bos_token": True,
            "tokenizer.chat_template": TEMPLATE,
            **gguf_keys,
        }
        self.gguf_tensors = {}
        self.entry = {}
        self.damage_gguf = lambda data: data

    def id(self, token):
        added = {record["content"]: record["id"] for record in self.tokenizer["added_tokens"]}
        return (self.tokenizer["model"]["vocab"] | added)[token]

    def records(self, token):
        record = next(record for record in self.tokenizer["added_tokens"] if record["content"] == token)
        return [record, self.tokenizer_config["added_tokens_decoder"][str(record["id"])]]

    def flag(self, token, **flags):
        for record in self.records(token):
            record.update(flags)

    def rename(self, old, new):
        """In every file, templates included."""
        for content in (*self.files.values(), self.gguf):
            if isinstance(content, dict):
                renamed = json.loads(json.dumps(content).replace(old, new))
                content.clear()
                content.update(renamed)

    def append(self, token, *, special=True):
        """To every file."""
        token_id, record = self.config["vocab_size"], self.records(SPARE)[1] | {"content": token, "special": special}
        self.tokenizer["added_tokens"].append({"id": token_id, **record})
        self.tokenizer_config["added_tokens_decoder"][str(token_id)] = record
        self.config["vocab_size"] += 1
        self.gguf["tokenizer.ggml.tokens"].append(token)
        self.gguf["tokenizer.ggml.token_type"].append(CONTROL if special else USER_DEFINED)

    def use_template(self, source):
        self.tokenizer_config["chat_template"] = self.gguf["tokenizer.chat_template"] = source

    def add_weights(self, *, rows=None, change=None):
        matrix = np.random.default_rng(1).normal(size=(rows or self.config["vocab_size"], 64)).astype(np.float32)
        if change:
            change(matrix)
        self.files["model.safetensors"] = safetensors.numpy.save({"model.embed_tokens.weight": matrix})

    def write(self, folder):
        """Returns the entry for a models.yaml anywhere."""
        folder.mkdir(parents=True)
        entry = {"name": folder.name}
        for name, content in self.files.items():
            text = json.dumps(content) if isinstance(content, dict) else content
            (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
            entry["hf"] = str(folder)
        if self.gguf:
            path = write_gguf(folder / "model.gguf", self.gguf, tensors=self.gguf_tensors)
            path.write_bytes(self.damage_gguf(path.read_bytes()))
            entry["gguf"] = str(path)
        return entry | self.entry


def write_gguf(path, metadata, *, tensors=(), **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    for key, value in metadata.items():
        if isinstance(value, int) and not isinstance(value, bool):
            writer.add_uint32(key, value)
        else:
            kind = gguf.GGUFValueType.ARRAY if isinstance(value, bytes) else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for name, array in dict(tensors).items():
        if isinstance(array, tuple):  # the floats, and the name of the type to quantize them to
            kind = gguf.GGMLQuantizationType[array[1]]
            writer.add_tensor(name, gguf.quantize(array[0], kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def byte_level():
    """Byte-level BPE that splits digits, adds a BOS, and has two stop tokens."""
    return copy.deepcopy(_byte_level())


def sentence_piece():
    """A SentencePiece BPE model with byte fallback, and the markers added after it."""
    return copy.deepcopy(_sentence_piece())


def _add_markers(tokenizer):
    tokenizer.add_special_tokens(MARKERS)
    bos = [(BOS, tokenizer.token_to_id(BOS))]
    tokenizer.post_processor = processors.TemplateProcessing(single=[BOS, "$A"], special_tokens=bos)


@functools.cache
def _byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = _digits_and_bytes()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(TRAINING_TEXT, trainer)
    return byte_level_of(tokenizer)


def with_words(*words):
    """The byte-level release, with merges that build each of these texts."""
    model = byte_level().tokenizer["model"]
    for word in words:
        letters = [LETTERS[byte] for byte in word.encode()]
        for length in range(1, len(letters)):
            model["merges"].insert(length - 1, pair := ["".join(letters[:length]), letters[length]])
            model["vocab"].setdefault("".join(pair), len(model["vocab"]))
    return byte_level_of(Tokenizer(models.BPE(model["vocab"], list(dict.fromkeys(map(tuple, model["merges"]))))))


def _digits_and_bytes():
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    return pre_tokenizers.Sequence(steps)


def byte_level_of(tokenizer):
    size = tokenizer.get_vocab_size()
    tokenizer.pre_tokenizer, tokenizer.decoder = _digits_and_bytes(), decoders.ByteLevel()
    _add_markers(tokenizer)
    keys = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.merges": [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]],
        "tokenizer.ggml.token_type": [NORMAL] * size + [CONTROL] * len(MARKERS),
    }
    return Release(tokenizer, keys)


def train_sentencepiece(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(line for text in TRAINING_TEXT for line in text.splitlines()),
        model_writer=model,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


@functools.cache
def _sentence_piece():
    proto = train_sentencepiece(
        model_type="bpe",
        vocab_size=700,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto)
    pieces = {processor.id_to_piece(index): index for index in range(700)}
    # A trained BPE model lists its pieces in the order of their merges.
    pairs = [(piece[:cut], piece[cut:]) for piece in list(pieces)[259:] for cut in range(len(piece) - 1, 0, -1)]
    merges = [pair for pair in pairs if set(pair) <= pieces.keys()]
    tokenizer = Tokenizer(models.BPE(pieces, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    _add_markers(tokenizer)
    types = [UNKNOWN, CONTROL, CONTROL] + [BYTE] * 256 + [NORMAL] * 441 + [CONTROL] * len(MARKERS)
    keys = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.scores": [processor.get_score(index) for index in range(700)] + [0.0] * len(MARKERS),
        "tokenizer.ggml.token_type": types,
    }
    release = Release(tokenizer, keys)
    release.files["tokenizer.model"] = proto
    return release


def unigram():
    """A SentencePiece Unigram model that ends text with EOS, as T5 does."""
    return copy.deepcopy(_unigram())


def word_piece():
    """An encoder with a cased WordPiece vocabulary, as BERT has."""
    return copy.deepcopy(_word_piece())


def _without_chat(release, architecture, model_type):
    del release.tokenizer_config["chat_template"], release.gguf["tokenizer.chat_template"]
    release.config |= {"architectures": [architecture], "model_type": model_type}
    return release


@functools.cache
def _unigram():
    proto = train_sentencepiece(model_type="unigram", vocab_size=320, normalization_rule_name="identity")
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto)
    pieces = [(processor.id_to_piece(index), processor.get_score(index)) for index in range(320)]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0))
    steps = [normalizers.Replace(Regex(r"\A +| +\z"), ""), normalizers.Replace(Regex(" {2,}"), " ")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", *MARKERS])
    end = [(CLOSE, tokenizer.token_to_id(CLOSE))]
    tokenizer.post_processor = processors.TemplateProcessing(single=["$A", CLOSE], special_tokens=end)
    keys = {
        "tokenizer.ggml.model": "t5",
        "tokenizer.ggml.scores": [score for _, score in pieces] + [0.0] * len(MARKERS),
        "tokenizer.ggml.token_type": [UNKNOWN, CONTROL, CONTROL] + [NORMAL] * 317 + [CONTROL] * len(MARKERS),
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.ggml.add_eos_token": True,
        "tokenizer.ggml.add_space_prefix": True,
        "tokenizer.ggml.remove_extra_whitespaces": True,
    }
    release = _without_chat(Release(tokenizer, keys), "T5ForConditionalGeneration", "t5")
    release.config["is_encoder_decoder"] = True
    release.files["tokenizer.model"] = proto
    return release


@functools.cache
def _word_piece():
    splitter, cleaner = pre_tokenizers.BertPreTokenizer(), normalizers.BertNormalizer(lowercase=False)
    words = sorted(
        {word for text in TRAINING_TEXT for word, _ in splitter.pre_tokenize_str(cleaner.normalize_str(text))}
    )
    letters = sorted(set("".join(words)))
    # Listed rather than trained, since the trainer breaks ties at random.
    tokens = ["[UNK]", *dict.fromkeys([*letters, *(f"##{letter}" for letter in letters if letter.isalnum()), *words])]
    tokenizer = Tokenizer(models.WordPiece({token: at for at, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = (
        cleaner,
        splitter,
        decoders.WordPiece(cleanup=False),
    )
    tokenizer.add_special_tokens(["[UNK]", *MARKERS])
    ends = [(token, tokenizer.token_to_id(token)) for token in (BOS, CLOSE)]
    tokenizer.post_processor = processors.TemplateProcessing(single=[BOS, "$A", CLOSE], special_tokens=ends)
    spelled = [token[2:] if token.startswith("##") else f"▁{token}" for token in tokens[1:]]
    keys = {
        "tokenizer.ggml.model": "bert",
        "tokenizer.ggml.tokens": ["[UNK]", *spelled, *MARKERS],
        "tokenizer.ggml.token_type": [UNKNOWN] + [NORMAL] * len(spelled) + [CONTROL] * len(MARKERS),
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.seperator_token_id": ends[1][1],
        "tokenizer.ggml.normalizer.lowercase": False,
        "tokenizer.ggml.normalizer.strip_accents": False,
    }
    release = _without_chat(Release(tokenizer, keys), "BertForMaskedLM", "bert")
    del release.files["generation_config.json"]
    release.tokenizer_config["pad_token"] = SPARE
    return release


def remove_byte(r, letter):
    model, index, hole = r.tokenizer["model"], r.id(letter), f"<hole{ord(letter)}>"
    model["vocab"][hole] = model["vocab"].pop(letter)
    model["merges"] = [pair for pair in model["merges"] if letter not in "".join(pair)]
    r.gguf["tokenizer.ggml.merges"] = [" ".join(pair) for pair in model["merges"]]
    r.gguf["tokenizer.ggml.tokens"][index] = hole


def split_first(r, **pattern):
    step = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    r.tokenizer["pre_tokenizer"]["pretokenizers"].insert(0, step)


def change_proto(r, change):
    proto = sentencepiece_model_pb2.ModelProto.FromString(r.files["tokenizer.model"])
    change(proto)
    r.files["tokenizer.model"] = proto.SerializeToString()


def with_a_character_map():
    r = unigram()
    trained = sentencepiece_model_pb2.ModelProto.FromString(train_sentencepiece(vocab_size=320)).normalizer_spec
    change_proto(r, lambda proto: proto.normalizer_spec.CopyFrom(trained))
    step = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(trained.precompiled_charsmap).decode()}
    r.tokenizer["normalizer"]["normalizers"].insert(0, step)
    r.gguf["tokenizer.ggml.precompiled_charsmap"] = trained.precompiled_charsmap
    return r
