"""The kinds of file that a release is published in. Each reads its files into the values of terms.py.

To add one, subclass Format and have `Release.formats` look for it. Mistral's and tiktoken's are in native_formats.py.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tokparity.core.results import Place, as_ids
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import ADDED_TYPES, GgufHeader, TokenType
from tokparity.release.hf import added_tokens, pipeline
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder, Json
from tokparity.release.hf.uses import read_pooling
from tokparity.release.settings import EXL2, Exl2Settings, FolderSettings, GgufSettings, Settings, TransformersSettings
from tokparity.release.terms import (
    ROLES,
    AddedToken,
    Declaration,
    Pooling,
    Purpose,
    Template,
    Vocabulary,
    with_added_tokens,
)

_PROCESSOR_TEMPLATE_FILES = (hf.TEMPLATE_JSON, hf.PROCESSOR_CONFIG)
_GGUF_POOLING_TYPES = {"none": 0, "mean": 1, "cls": 2, "lasttoken": 3, "rank": 4}


class Format:
    """One kind of file of a release. This base class holds nothing, as for an engine that is given no files."""

    title = "folder"
    rank = 2  # the format with the lowest rank gives the release its vocabulary and its reference engine
    readers: tuple[str, ...] = ()  # the backends that can be the reference for it, best first
    converted = False  # a converter made it from the other files
    stands_alone = False  # its own library reads it, with no need of transformers or the JSON files
    reader_wraps = False  # that library says what goes around text, even though it lets its caller choose
    reader_finds_special_tokens = True  # if not, that library takes a special token in a text for plain words

    file: str | None = ""  # the file that holds its tokenizer; empty for a whole folder
    settings = Settings()

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        """The tokens, or None if these files hold none that can be read."""
        return None

    def declarations(self, vocabulary: Vocabulary) -> list[Declaration]:
        """List the tokens that it gives roles, looked up in the release's vocabulary."""
        return []

    def templates(self, tokens: dict[str, str]) -> list[Template]:
        """List its chat templates. `tokens` has the release's bos_token and the like, which it may replace."""
        return []

    def added_token_names(self) -> list[str]:
        """List the texts that it takes for added tokens, whether or not the release's vocabulary does."""
        return []

    def has_byte_fallback(self) -> bool | None:
        """Tell whether unknown characters become byte tokens. None means that this format does not say."""
        return None

    def ranking(self) -> list[Any]:
        """List the merges or scores by which a word is split, in one spelling however the file stores them."""
        return []

    def pooling(self) -> Pooling | None:
        return None

    def tokenizer_fields(self) -> dict[Place, Json]:
        """Return the sections that can change the ids of text, by which two releases are compared."""
        return {}


class FolderFormat(Format):
    """A format whose files are in a Hugging Face folder, beside its config files."""

    settings: FolderSettings

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.settings = FolderSettings(folder)

    def tokenizer_fields(self) -> dict[Place, Json]:
        sections = {}
        if tokenizer := self.folder.json(hf.TOKENIZER):
            sections[Place(hf.TOKENIZER)] = tokenizer | {"model": None}
            sections[Place(hf.TOKENIZER, ("model",))] = tokenizer["model"]
        if not self.file:  # an engine that is given the whole folder reads these too
            sections |= {Place(file): self.folder.json(file) for file in (hf.TOKENIZER_CONFIG, hf.CONFIG)}
        return sections


class HfFolder(FolderFormat):
    """A folder as a whole: its config files, its chat templates, and any vocab.json or vocab.txt."""

    readers = ("hf",)

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self.settings = TransformersSettings(folder)

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        if ids := self.folder.json(hf.VOCAB_JSON):
            tokens = {token_id: text for text, token_id in ids.items() if isinstance(token_id, int)}
            return added_tokens.with_listed_tokens(self.folder, hf.VOCAB_JSON, tokens, [])
        if lines := self.folder.text(hf.VOCAB_TEXT):
            tokens = dict(enumerate(lines.removesuffix("\n").split("\n")))
            return added_tokens.with_listed_tokens(self.folder, hf.VOCAB_TEXT, tokens, [])
        return None

    def declarations(self, vocabulary: Vocabulary) -> list[Declaration]:
        return [*self._declared_by_text(vocabulary), *self._declared_by_id(vocabulary)]

    def templates(self, tokens: dict[str, str]) -> list[Template]:
        return folder_templates(self.folder, tokens)

    def added_token_names(self) -> list[str]:
        return added_tokens.added_token_names(self.folder)

    def pooling(self) -> Pooling | None:
        return read_pooling(self.folder)

    def _declared_by_text(self, vocabulary: Vocabulary) -> Iterator[Declaration]:
        for file, purpose in ((hf.TOKENIZER_CONFIG, Purpose.TOKENIZER), (hf.SPECIAL_TOKENS_MAP, Purpose.LEGACY)):
            for role in ROLES:
                setting = self.folder.setting(file, f"{role}_token")
                if text := hf.token_text(setting.stored):
                    yield Declaration(role, setting.place, purpose, vocabulary.ids.get(text), text, by_text=True)

    def _declared_by_id(self, vocabulary: Vocabulary) -> Iterator[Declaration]:
        config = self.folder.json(hf.CONFIG)
        sections = (
            (Place(hf.CONFIG), Purpose.MODEL, config),
            (Place(hf.CONFIG, ("text_config",)), Purpose.MODEL, config.get("text_config") or {}),
            (Place(hf.GENERATION_CONFIG), Purpose.GENERATION, self.folder.json(hf.GENERATION_CONFIG)),
        )
        for section, purpose, values in sections:
            for role in ("bos", "eos", "pad"):
                key = f"{role}_token_id"
                for token_id in as_ids(values.get(key)):
                    if token_id >= 0:
                        yield Declaration(role, section.child(key), purpose, token_id, vocabulary.tokens.get(token_id))


def folder_templates(folder: Folder, tokens: dict[str, str]) -> list[Template]:
    """List every copy of a chat template in a folder, in the order in which transformers prefers them."""
    templates = []

    def add(place: Place, name: str, source: str) -> None:
        templates.append(Template(place, name, source, tokens, for_processor=place.file in _PROCESSOR_TEMPLATE_FILES))

    for file in folder.matching(hf.TEMPLATE_FILE, hf.NAMED_TEMPLATES):
        if source := folder.text(file):
            add(Place(file), "default" if file == hf.TEMPLATE_FILE else Path(file).stem, source)
    for file in (hf.TOKENIZER_CONFIG, *_PROCESSOR_TEMPLATE_FILES):
        setting = folder.setting(file, "chat_template")
        if isinstance(setting.stored, list):
            for index, entry in enumerate(setting.stored):
                add(setting.place.child(index, "template"), entry["name"], entry["template"])
        elif isinstance(setting.stored, dict):
            for name, source in setting.stored.items():
                add(setting.place.child(name), name, source)
        elif setting.stored:
            add(setting.place, "default", setting.stored)
    return templates


class Exl2Folder(FolderFormat):
    """The folder that ExLlamaV2 loads: the one that `exl2:` names, or else the release's main folder."""

    rank = 4

    def __init__(self, folder: Folder, *, is_separate: bool) -> None:
        super().__init__(folder)
        self.file = "" if is_separate else None  # None, since the release then has no files in this format
        self._prefix = EXL2 if is_separate else ""
        self.settings = Exl2Settings(folder, self._prefix)

    def templates(self, tokens: dict[str, str]) -> list[Template]:
        templates = []
        for template in folder_templates(self.folder, tokens):
            place = replace(template.place, file=self._prefix + template.place.file)
            templates.append(replace(template, place=place, has_own_reader=True))
        return templates

    def added_token_names(self) -> list[str]:
        return added_tokens.added_token_names(self.folder)


class TokenizerJson(FolderFormat):
    """tokenizer.json, as the `tokenizers` library reads it."""

    rank = 0
    readers = ("tokenizers",)
    file = hf.TOKENIZER

    @property
    def content(self) -> Json:
        return self.folder.json(hf.TOKENIZER)

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        if not self.content:
            return None
        vocab = self._model["vocab"]
        if isinstance(vocab, dict):
            tokens = {token_id: text for text, token_id in vocab.items()}
        else:
            tokens = {token_id: str(entry[0]) for token_id, entry in enumerate(vocab) if entry}
        return with_added_tokens(hf.TOKENIZER, tokens, added_tokens.listed_tokens(self.folder)[hf.TOKENIZER])

    def declarations(self, vocabulary: Vocabulary) -> list[Declaration]:
        declarations = []
        if text := hf.token_text(self._model.get("unk_token")):
            place = Place(hf.TOKENIZER, ("model", "unk_token"))
            declarations.append(
                Declaration("unk", place, Purpose.TOKENIZER, vocabulary.ids.get(text), text, by_text=True)
            )
        unknown_id = self._model.get("unk_id")
        if isinstance(unknown_id, int):
            place = Place(hf.TOKENIZER, ("model", "unk_id"))
            declarations.append(
                Declaration("unk", place, Purpose.TOKENIZER, unknown_id, vocabulary.tokens.get(unknown_id))
            )
        return declarations

    def has_byte_fallback(self) -> bool:
        return bool(self._model.get("byte_fallback"))

    def ranking(self) -> list[Any]:
        vocab = self._model.get("vocab")
        if isinstance(vocab, list):
            return [f"{entry[-1]:.5g}" for entry in vocab]
        return pipeline.merges(self.content)

    @property
    def _model(self) -> Any:
        return self.content.get("model", {})


class SentencePieceModel(FolderFormat):
    """A SentencePiece model, such as tokenizer.model."""

    rank = 1
    readers: tuple[str, ...] = ("sentencepiece",)
    file: str

    def __init__(self, folder: Folder, file: str) -> None:
        super().__init__(folder)
        self.file = file

    @property
    def proto(self) -> Any:
        """The ModelProto, or None if the file cannot be read."""
        return self.folder.proto(self.file)

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        if self.proto is None:
            return None
        texts = [piece.piece for piece in self.proto.pieces]
        added = self._added_tokens()
        if self._has_fairseq_ids():
            unknown, bos, eos, *rest = texts
            texts = [bos, "<pad>", eos, unknown, *rest]
            added = [AddedToken(1, "<pad>"), *(replace(token, id=texts.index(token.text)) for token in added)]
        return added_tokens.with_listed_tokens(self.folder, self.file, dict(enumerate(texts)), added)

    def declarations(self, vocabulary: Vocabulary) -> list[Declaration]:
        if self.proto is None:
            return []
        declarations = []
        for role in ROLES:
            piece_id = getattr(self.proto.trainer_spec, f"{role}_id")
            if 0 <= piece_id < len(self.proto.pieces):
                place = Place(self.file, ("trainer_spec", f"{role}_id"))
                text = self.proto.pieces[piece_id].piece
                declarations.append(
                    Declaration(role, place, Purpose.BASE, vocabulary.ids.get(text), text, by_text=True)
                )
        return declarations

    def has_byte_fallback(self) -> bool:
        return bool(self.proto.trainer_spec.byte_fallback)

    def ranking(self) -> list[Any]:
        return [] if self.proto is None else [f"{piece.score:.5g}" for piece in self.proto.pieces]

    def tokenizer_fields(self) -> dict[Place, Json]:
        return {}

    def _added_tokens(self) -> list[AddedToken]:
        if self.proto is None:
            return []
        return [
            AddedToken(token_id, piece.piece, special=piece.type != TokenType.USER_DEFINED)
            for token_id, piece in enumerate(self.proto.pieces)
            if piece.type in ADDED_TYPES
        ]

    def _has_fairseq_ids(self) -> bool:
        """Tell whether the model's ids begin with BOS, PAD, EOS and UNK, so each later one is one more than here."""
        spec = self.proto.trainer_spec
        config_ids = [self.folder.model_setting(f"{role}_token_id") for role in ("bos", "pad", "eos")]
        if config_ids != [0, 1, 2] or [spec.unk_id, spec.bos_id, spec.eos_id] != [0, 1, 2] or spec.pad_id >= 0:
            return False
        return 3 <= len(self.proto.pieces) < (self.folder.model_setting("vocab_size") or 0)


class Gguf(Format):
    """A GGUF, as far as its header tells."""

    title = "GGUF"
    rank = 3
    readers = ("gguf-native", "gguf")  # the second is enough for the checks that need ids but compare nothing
    converted = True

    def __init__(self, header: GgufHeader) -> None:
        self.header = header
        self.file = header.name
        self.settings = GgufSettings(header)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self.header.vocabulary()

    def declarations(self, vocabulary: Vocabulary) -> list[Declaration]:
        return self.header.declarations()

    def templates(self, tokens: dict[str, str]) -> list[Template]:
        return self.header.templates()

    def added_token_names(self) -> list[str]:
        return list(self.vocabulary.added_tokens)

    def ranking(self) -> list[Any]:
        return self.header.array(gguf.MERGES) or self.header.array(gguf.SCORES)

    def pooling(self) -> Pooling | None:
        setting = self.header.setting(f"{self.header.metadata.get(gguf.ARCHITECTURE)}.pooling_type")
        if setting.stored is None:
            return Pooling({"none": setting}, values_by_mode=_GGUF_POOLING_TYPES, is_stated=False)
        mode = next((mode for mode, value in _GGUF_POOLING_TYPES.items() if value == setting.stored), "unknown")
        return Pooling({mode: setting}, values_by_mode=_GGUF_POOLING_TYPES)

    def tokenizer_fields(self) -> dict[Place, Json]:
        fields = {key: value for key, value in self.header.metadata.items() if key.startswith("tokenizer.ggml.")}
        return {self.header.place(): fields}
