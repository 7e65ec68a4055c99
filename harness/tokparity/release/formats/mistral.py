"""Mistral's own files: tekken.json, and the SentencePiece models whose name ends in a version."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, WARN, BlockedError, BrokenFileError, Fault, Sample
from tokparity.core.memo import remembered
from tokparity.core.results import Place
from tokparity.release.formats.in_folder import InFolder
from tokparity.release.formats.ranked import Pattern, Ranked, in_letters
from tokparity.release.formats.sentencepiece import SentencePieceModel
from tokparity.release.hf import folder as hf
from tokparity.release.terms import RESERVED, AddedToken, Declaration, Purpose, Vocabulary, with_added_tokens
from tokparity.release.unreadable import unreadable

if TYPE_CHECKING:
    from tokparity.release.release import Release

_ROLES = {"bos": "<s>", "eos": "</s>"}  # mistral-common knows them by name, and ends every reply with the second
# What it writes in a chat of a system message, a question and a reply, by the first version that does.
_CHAT_MARKERS = {1: ("<s>", "</s>"), 2: ("[INST]", "[/INST]"), 7: ("[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]")}
# The names that it gives the special tokens of a tekken.json that lists none.
_UNLISTED = (
    "<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]",
    "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]",
)  # fmt: skip

SPECIALS_DIFFER = Code(
    "special-tokens-differ",
    FAIL,
    "model",
    "tekken.json or a versioned tokenizer.model has other special tokens than the other tokenizer files.",
).says(
    summary="engines disagree on {count|counted('special token')}: {place} and {source} list different ones",
    cause="{place} has {stored|quoted} at id {id}, where {source} has {meant|quoted}",
    fix="make both files have the special tokens that the model was trained with, or ship only the one that does",
    values="id stored source meant",
    hurts="Users of mistral-common and of transformers get different prompts or replies, "
    "once one of these tokens is used.",
    advice="Give both files the special tokens that the model was trained with, or ship only the one that has them.",
)
CHAT_MARKER_MISSING = Code(
    "chat-marker-missing",
    FAIL,
    "model",
    "tekken.json or a versioned tokenizer.model lacks a special token that its chats need.",
).says(
    summary="chats do not work in mistral-common: {place} lacks a special token that they need",
    cause="{place} is of version {version}, whose chats need {texts|quoted}, and has no such special token",
    fix="give the file the version that the model was trained with, or restore those tokens",
    values="version texts",
    hurts="Users of mistral-common, and of engines that load the tokenizer through it, get an error.",
    advice="Give the file the version that the model was trained with, or restore the missing special tokens.",
)


class MistralFile(InFolder):
    """Whichever of the two the release has, since one engine reads both."""

    readers: tuple[str, ...] = ("mistral-common",)
    absence = "the folder has no tekken.json or versioned tokenizer.model"
    stands_alone = reader_wraps = True

    def __new__(cls, release: Release) -> MistralFile:
        is_versioned = release.folder and release.folder.versioned_file and not release.folder.has(hf.TEKKEN)
        return super().__new__(VersionedModel if is_versioned else Tekken)

    @property
    def version(self) -> str:
        raise NotImplementedError

    def special_tokens(self) -> dict[int, str]:
        raise NotImplementedError

    def lists_special_tokens(self) -> bool:
        return True

    def declarations(self) -> Iterator[Declaration]:
        """A role that a tokenizer config names is a fine-tune's own choice."""
        named = self.folder.json(hf.SPECIAL_TOKENS_MAP) | self.folder.json(hf.TOKENIZER_CONFIG)
        ids, own = self.release.vocabulary.ids, self.special_tokens().values()
        for role, text in _ROLES.items():
            if text in own and f"{role}_token" not in named:
                yield Declaration(role, Place(str(self.file)), Purpose.BASE, ids.get(text), text, by_text=True)

    def added_token_faults(self) -> Iterator[Fault]:
        release, vocabulary, own = self.release, self.release.vocabulary, self.special_tokens()
        if not own or vocabulary.file == self.file:
            return
        stored = (self.vocabulary() or vocabulary).tokens | own
        ids = sorted(at for at in {*own, *vocabulary.added_by_id} if stored.get(at) != vocabulary.tokens.get(at))
        in_use = {item.id for item in release.declarations if item.role in _ROLES}
        in_use |= {
            marker.id for template in release.templates for marker in vocabulary.added_tokens_in(template.source)
        }
        # Publishers fill reserved slots in one file and not in the other, which harms nothing until one is used.
        names = {at: (stored.get(at), vocabulary.tokens.get(at)) for at in ids} if self.lists_special_tokens() else {}
        renamed = [at for at, pair in names.items() if all(text and not RESERVED.fullmatch(text) for text in pair)]
        for status, wrong in ((FAIL, [at for at in ids if at in in_use]), (WARN, renamed), (NOTE, ids)):
            if wrong:
                words = {"id": wrong[0], "stored": stored.get(wrong[0]), "meant": vocabulary.tokens.get(wrong[0])}
                finding = SPECIALS_DIFFER.at(Place(str(self.file)), source=vocabulary.file, count=len(ids), **words)
                yield finding.but(status=status)
                return

    def built_in_chat_faults(self) -> list[Fault] | None:
        if not (number := re.match(r"v([0-9]{1,4})", self.version)):
            return None
        needed = [text for since, texts in _CHAT_MARKERS.items() if since <= int(number[1]) for text in texts]
        if missing := [text for text in needed if text not in self.special_tokens().values()]:
            return [CHAT_MARKER_MISSING.at(Place(str(self.file)), version=self.version, texts=Sample.of(missing))]
        return []


class VersionedModel(MistralFile, SentencePieceModel):
    rank = MistralFile.rank  # a plain tokenizer.model beside it stays the reference
    readers = ("mistral-common", "sentencepiece")

    def find(self) -> str | None:
        return self.folder.versioned_file

    @property
    def version(self) -> str:
        return str(self.file).rpartition(".")[2]

    def special_tokens(self) -> dict[int, str]:
        return {marker.id: marker.text for marker in self.own_added_tokens() if marker.special}

    def declarations(self) -> Iterator[Declaration]:
        yield from super().declarations()
        yield from (item for item in SentencePieceModel.declarations(self) if item.role not in _ROLES)


class Tekken(MistralFile, Ranked):
    def __init__(self, release: Release) -> None:
        super().__init__(release)
        if self.file and any(map(self.folder.has, (hf.CONFIG, hf.TOKENIZER_CONFIG))):  # transformers needs one
            self.readers += ("hf",)

    def find(self) -> str | None:
        return hf.TEKKEN if self.release.folder and self.folder.has(hf.TEKKEN) else None

    @property
    def _config(self) -> hf.Json:
        return dict(self.folder.json(hf.TEKKEN).get("config", {}))

    @property
    def version(self) -> str:
        return str(self._config.get("version", ""))

    def lists_special_tokens(self) -> bool:
        return self.folder.json(hf.TEKKEN).get("special_tokens") is not None

    def special_tokens(self) -> dict[int, str]:
        names = dict(enumerate(_UNLISTED))
        if self.lists_special_tokens():
            names = {item["rank"]: item["token_str"] for item in self.folder.json(hf.TEKKEN)["special_tokens"]}
        return {at: names.get(at, f"<SPECIAL_{at}>") for at in range(self._config.get("default_num_special_tokens", 0))}

    def ordinary_tokens(self) -> dict[int, str]:
        return _ordinary_tokens(self.folder) if self._config else {}

    def pattern(self) -> Pattern:
        return Pattern(Place(hf.TEKKEN, ("config", "pattern")), self._config["pattern"])

    def vocabulary(self) -> Vocabulary | None:
        markers = [AddedToken(*item) for item in self.special_tokens().items()]
        return with_added_tokens(hf.TEKKEN, self.ordinary_tokens(), markers) if self._config else None

    def defects(self) -> Iterator[Fault]:
        size = len(self.special_tokens()) + len(self.ordinary_tokens())
        if size < (needed := self._config.get("default_vocab_size", 0)):
            problem = "it has {size|number} tokens, and config.default_vocab_size is {needed|number}"
            yield unreadable(hf.TEKKEN, "vocab-short", problem, size=size, needed=needed).fault

    def require_sound(self) -> None:
        if defect := next(self.defects(), None):
            raise BlockedError(defect)

    def require(self) -> None:
        super().require()
        if defect := next(self.defects(), None):
            raise BrokenFileError(defect)

    def tokenizer_fields(self) -> dict[Place, hf.Json]:
        return {Place(hf.TEKKEN): self.folder.json(hf.TEKKEN)}


@remembered
def _ordinary_tokens(folder: hf.Folder) -> dict[int, str]:
    """They follow the special tokens, and the file may hold more than the model uses."""
    content = folder.json(hf.TEKKEN)
    ids = range(content["config"]["default_num_special_tokens"], content["config"]["default_vocab_size"])
    entries = zip(ids, content["vocab"], strict=False)
    return {token_id: in_letters(base64.b64decode(entry["token_bytes"])) for token_id, entry in entries}
