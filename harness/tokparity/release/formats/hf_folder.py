"""A Hugging Face folder as a whole: its config files, its chat templates, its weights and any bare vocabulary."""

from collections.abc import Iterator
from typing import Any

from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, WARN, Fault
from tokparity.core.results import Place, as_ids
from tokparity.release.formats.base import Architecture, Rows
from tokparity.release.formats.in_folder import InFolder
from tokparity.release.hf import added_tokens, pipeline
from tokparity.release.hf import folder as hf
from tokparity.release.hf.pooling import read_pooling
from tokparity.release.hf.processor import read_processor
from tokparity.release.terms import ROLES, Declaration, Purpose, Template, Vocabulary
from tokparity.release.uses import Pooling, Processor

_DECODER_SUFFIXES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_ENCODER_SUFFIXES = ("ForMaskedLM", "Classification", "ForQuestionAnswering", "ForCTC")

CONFIG_INCOMPLETE = Code(
    "config-incomplete", WARN, "model", "config.json, or a key that engines need, is absent."
).says(
    summary="{effect}",
    cause="{place} is absent",
    fix="copy it from the model that this one was made from",
    hurts="Whoever loads or converts the model gets an error.",
    advice="Copy the file or the key from the model that this one was made from. "
    "vocab_size must be the number of rows that the embeddings have now.",
)
SIZE_DIFFERS = Code(
    "vocab-size-differs",
    FAIL,
    "model",
    "The embeddings have another number of rows than vocab_size, or the GGUF's tokens, call for.",
    values="stored tensor rows",
).says(
    summary="the weights may not load: vocab_size is {stored|number}, and the embeddings have {rows|number} rows",
    cause="{place} is {stored|number}, and {tensor} has {rows|number} rows",
    hurts="Whoever loads the weights gets a size mismatch, unless the architecture pads its embeddings on purpose.",
    advice="Set vocab_size in config.json to the number of rows that the embeddings have, and convert any GGUF again.",
)
NEEDS_VERSION_5 = Code("needs-transformers-5", NOTE, "model", "transformers 4 cannot load the tokenizer.").says(
    summary="transformers 4 cannot load the tokenizer",
    cause="{place} is {what}, which only transformers 5 reads",
    fix="if your users have version 4, {advice}",
    hurts="Users who still have transformers 4 get an error when loading the tokenizer.",
    advice="To support them, set tokenizer_class to PreTrainedTokenizerFast in tokenizer_config.json, "
    "and rename a list under extra_special_tokens to additional_special_tokens.",
)


class HfFolder(InFolder):
    readers = ("hf",)

    def find(self) -> str | None:
        return "" if self.release.folder else None

    def vocabulary(self) -> Vocabulary | None:
        if stored := self.folder.json(hf.VOCAB_JSON):
            tokens = {token_id: text for text, token_id in stored.items() if isinstance(token_id, int)}
            return added_tokens.with_listed_tokens(self.folder, hf.VOCAB_JSON, tokens, [])
        if lines := self.folder.text(hf.VOCAB_TEXT):
            tokens = dict(enumerate(lines.removesuffix("\n").split("\n")))
            return added_tokens.with_listed_tokens(self.folder, hf.VOCAB_TEXT, tokens, [])
        return None

    def declarations(self) -> Iterator[Declaration]:
        folder, vocabulary = self.folder, self.release.vocabulary
        for file, purpose in ((hf.TOKENIZER_CONFIG, Purpose.TOKENIZER), (hf.SPECIAL_TOKENS_MAP, Purpose.LEGACY)):
            for role in ROLES:
                if text := hf.token_text(folder.json(file).get(f"{role}_token")):
                    place = Place(file, (f"{role}_token",))
                    yield Declaration(role, place, purpose, vocabulary.ids.get(text), text, by_text=True)
        for section, purpose, values in (
            (Place(hf.CONFIG), Purpose.MODEL, folder.json(hf.CONFIG)),
            (Place(hf.CONFIG, ("text_config",)), Purpose.MODEL, folder.json(hf.CONFIG).get("text_config") or {}),
            (Place(hf.GENERATION_CONFIG), Purpose.GENERATION, folder.json(hf.GENERATION_CONFIG)),
        ):
            for role in ("bos", "eos", "pad"):
                place = section.child(key := f"{role}_token_id")
                ids = [token_id for token_id in as_ids(values.get(key)) if token_id >= 0]
                yield from (Declaration(role, place, purpose, at, vocabulary.tokens.get(at)) for at in ids)

    def templates(self) -> list[Template]:
        return self.own_templates()

    def processor(self) -> Processor | None:
        return read_processor(self.folder, self.release.vocabulary, self.templates())

    def pooling(self) -> Pooling | None:
        return read_pooling(self.folder, from_hub=self.release.revision is not None)

    def architecture(self) -> Architecture | None:
        """Any sign of generating makes a decoder, since an encoder is excused every check of stopping."""
        config, tokenizer = self.folder.json(hf.CONFIG), self.folder.json(hf.TOKENIZER)
        if config.get("is_encoder_decoder") or config.get("num_decoder_layers"):
            return "encoder-decoder"
        names = [*(config.get("architectures") or []), *(config.get("auto_map") or [])]
        if any(name.endswith(_DECODER_SUFFIXES) for name in names) or self.folder.has(hf.GENERATION_CONFIG):
            return "decoder"
        if any(name.endswith(_ENCODER_SUFFIXES) for name in names):
            return "encoder"
        if self.release.template:
            return "decoder"
        is_bert_like = pipeline.has_step(tokenizer, "post_processor", "BertProcessing", "RobertaProcessing")
        is_unnamed = config and not names and pipeline.model_type(tokenizer) == "BPE" and not is_bert_like
        return "decoder" if is_unnamed and not self.release.conversions else None

    def rows(self) -> Iterator[Rows]:
        for matrix in self.release.known_matrices[:1]:
            yield Rows(matrix.place, matrix.rows, is_tensor=True)
        if (stated := self.folder.model_setting("vocab_size")) is not None:
            yield Rows(self.folder.size_place, stated)

    def stop_sets(self) -> dict[str, tuple[Place, set[int]]]:
        stops = [item for item in self.declarations() if item.role == "eos"]
        places = zip(("generation", "model"), (item.place for item in self.stop_settings()), strict=True)
        return {
            reader: (place, {item.id for item in stops if item.place.file == place.file and item.id is not None})
            for reader, place in places
            if self.folder.has(place.file)
        }

    def added_token_names(self) -> list[str]:
        return added_tokens.added_token_names(self.folder)

    def defects(self) -> Iterator[Fault]:
        """A folder of tokenizer files alone needs no config. Without these keys, checks would quietly not apply."""
        folder, config, place = self.folder, self.folder.json(hf.CONFIG), Place(hf.CONFIG)
        if folder.problems:
            return
        yield from self._too_new()
        if not folder.has(hf.CONFIG) and self.release.has_weights:
            yield CONFIG_INCOMPLETE.at(place, effect="no engine can load the weights: config.json is missing")
        elif config.get("architectures") and not config.get("model_type") and not config.get("auto_map"):
            effect = "transformers cannot load the model: config.json has no model_type"
            yield CONFIG_INCOMPLETE.at(place.child("model_type"), effect=effect)
        elif config.get("model_type") and not config.get("architectures") and self.release.architecture == "decoder":
            effect = "ExLlamaV2 and llama.cpp's converter refuse the model: config.json has no architectures"
            yield CONFIG_INCOMPLETE.at(place.child("architectures"), effect=effect)
        elif config.get("model_type") and self.release.has_weights and not any(map(_may_give_size, config.items())):
            effect = "the weights may not load in transformers: config.json has no vocab_size, so it takes a default"
            yield CONFIG_INCOMPLETE.at(place.child("vocab_size"), effect=effect)

    def _too_new(self) -> Iterator[Fault]:
        keys = ("tokenizer_class", "extra_special_tokens")
        name, extra = (self.setting(hf.TOKENIZER_CONFIG, key) for key in keys)
        if name.stored in ("TokenizersBackend", "SentencePieceBackend", "PythonBackend"):
            yield NEEDS_VERSION_5.at(name.place, what=name.stored, advice=f"set it to {hf.PLAIN_CLASS}")
        if isinstance(extra.stored, list):
            yield NEEDS_VERSION_5.at(extra.place, what="a list", advice="rename it to additional_special_tokens")

    def added_token_faults(self) -> Iterator[Fault]:
        return added_tokens.list_conflicts(self.folder, self.release.vocabulary)

    def role_faults(self) -> Iterator[Fault]:
        return added_tokens.roles_outside_vocabulary(self.folder, self.release.vocabulary)

    def row_faults(self) -> Iterator[Fault]:
        match list(self.rows()):
            case [real, stated] if real.count != stated.count:
                rows = real.count
                found = SIZE_DIFFERS.at(stated.place, stored=stated.count, tensor=real.place, rows=rows, to=rows)
                # A few architectures pad the matrix beyond vocab_size on purpose.
                yield found.but(status=WARN if real.count > stated.count >= self.release.vocabulary.size else FAIL)

    def role_setting(self, meant: Declaration) -> tuple[Place, Any]:
        return Place(hf.TOKENIZER_CONFIG, (f"{meant.role}_token",)), meant.text

    def bos_eos_place(self, role: str) -> Place:
        return Place(hf.TOKENIZER_CONFIG, (f"add_{role}_token",))


def _may_give_size(setting: tuple[str, object]) -> bool:
    """Some architectures have another name for it, and the parts of a composite model may leave defaults out."""
    key, value = setting
    return "vocab" in key or key == "n_words" or (isinstance(value, dict) and key.endswith(("_config", "coder")))
