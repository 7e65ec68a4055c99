"""A release: the folder and the GGUF of one model, and what they declare together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from tokparity.artifacts import declarations, pipeline
from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import ROLES, Declaration, Template
from tokparity.artifacts.folder import Folder
from tokparity.artifacts.gguf_header import GgufHeader
from tokparity.artifacts.vocabulary import Vocabulary, folder_vocabulary, gguf_vocabulary, named_tokens
from tokparity.errors import BrokenFileError, TokparityError

Architecture = Literal["decoder", "encoder-decoder", "encoder"]
_DECODER_SUFFIXES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_ENCODER_SUFFIXES = ("ForMaskedLM", "Classification", "ForQuestionAnswering", "ForCTC")


@dataclass(frozen=True)
class Release:
    folder: Folder | None = None
    revision: str | None = None
    exl2: Folder | None = None
    exl2_error: TokparityError | None = None
    gguf: GgufHeader | None = None
    gguf_error: TokparityError | None = None  # why a GGUF that was asked for is not here

    @cached_property
    def derived(self) -> dict[str, Any]:
        """Large values that other modules work out from these files, kept for as long as the files are."""
        return {}

    @property
    def problems(self) -> list[BrokenFileError]:
        broken = [problem for folder in (self.folder, self.exl2) if folder for problem in folder.problems]
        return broken + ([self.gguf_error] if isinstance(self.gguf_error, BrokenFileError) else [])

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Empty when no file that holds one can be read."""
        if self.folder:
            return folder_vocabulary(self.folder) or Vocabulary(hf.TOKENIZER)
        return gguf_vocabulary(self.gguf) if self.gguf else Vocabulary("the GGUF")

    @cached_property
    def declarations(self) -> list[Declaration]:
        found = declarations.folder_declarations(self.folder, self.vocabulary) if self.folder else []
        return found + (declarations.gguf_declarations(self.gguf) if self.gguf else [])

    @cached_property
    def roles(self) -> dict[str, Declaration]:
        """The token that the release means for each role that it declares."""
        roles: dict[str, Declaration] = {}
        for item in filter(self._has_a_say, self.declarations):
            roles.setdefault(item.role, item)
        return roles

    def _has_a_say(self, item: Declaration) -> bool:
        if item.role not in ROLES or not self.folder:
            return item.role in ROLES
        if not self.folder.json(hf.TOKENIZER_CONFIG).get(f"{item.role}_token", True):
            return False  # null there means that the tokenizer has no such token
        if item.in_sentencepiece:
            return not self.folder.has(hf.TOKENIZER)
        # Generation borrows any token for padding.
        return not item.place.in_gguf and (item.role, item.place.file) != ("pad", hf.GENERATION_CONFIG)

    def role_id(self, role: str) -> int | None:
        return self.roles[role].id if role in self.roles else None

    @cached_property
    def templates(self) -> list[Template]:
        found = []
        if self.folder:
            tokens = named_tokens(self.folder.json(hf.SPECIAL_TOKENS_MAP))
            tokens |= named_tokens(self.folder.json(hf.TOKENIZER_CONFIG))
            meant = {f"{role}_token": item.text for role, item in self.roles.items() if item.text}
            found += declarations.folder_templates(self.folder, meant | tokens)
            own = declarations.folder_templates(self.exl2, meant | tokens) if self.exl2 else []
            found += [replace(item, place=item.place.in_exl2()) for item in own]
        return found + (declarations.gguf_templates(self.gguf) if self.gguf else [])

    @property
    def template(self) -> Template | None:
        """The template that defines a chat."""
        return next((item for item in self.templates if item.name == "default"), None)

    @cached_property
    def architecture(self) -> Architecture:
        """Any sign of generating makes a decoder, since an encoder is excused every check of stopping."""
        if not self.folder:
            return _gguf_architecture(self.gguf) if self.gguf else "encoder"
        config, tokenizer = self.folder.json(hf.CONFIG), self.folder.json(hf.TOKENIZER)
        if config.get("is_encoder_decoder") or config.get("num_decoder_layers"):
            return "encoder-decoder"
        names = [*(config.get("architectures") or []), *(config.get("auto_map") or [])]
        if any(name.endswith(_DECODER_SUFFIXES) for name in names) or self.folder.has(hf.GENERATION_CONFIG):
            return "decoder"
        if any(name.endswith(_ENCODER_SUFFIXES) for name in names):
            return "encoder"
        if self.template:
            return "decoder"
        if self.gguf:
            return _gguf_architecture(self.gguf)
        wraps_as_encoder = pipeline.has_step(tokenizer, "post_processor", "BertProcessing", "RobertaProcessing")
        is_unnamed = config and not names and pipeline.model_type(tokenizer) == "BPE" and not wraps_as_encoder
        return "decoder" if is_unnamed else "encoder"


def _gguf_architecture(header: GgufHeader) -> Architecture:
    metadata = header.metadata
    name = metadata.get("general.architecture")
    if f"{name}.decoder_start_token_id" in metadata:
        return "encoder-decoder"
    embeds = metadata.get(f"{name}.attention.causal") is False or f"{name}.pooling_type" in metadata
    return "encoder" if embeds or metadata.get(gguf.KIND) in ("bert", "t5") else "decoder"
