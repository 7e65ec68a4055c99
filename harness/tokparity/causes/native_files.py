"""Causes in a SentencePiece model, tekken.json or tiktoken rank file that differs from what the other side reads."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tokparity.backends.backend import Backend
from tokparity.causes import effects
from tokparity.causes.effects import quote_or_nothing
from tokparity.causes.tokenizer_json import reference_json
from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.results import Edit, Place
from tokparity.core.text import as_stored, counted, quote
from tokparity.release.formats import SentencePieceModel
from tokparity.release.gguf.rebuild import byte_level_split, merges_from_scores
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.native_formats import Ranked, RankFile, single_split
from tokparity.search.comparison import Comparison, Difference, Explanation

_PRE_TOKENIZER = Place(hf.TOKENIZER, ("pre_tokenizer",))
_MODEL = Place(hf.TOKENIZER, ("model",))
# What each field of a SentencePiece model's normalizer_spec decides.
_NORMALIZER_FIELDS = {
    "remove_extra_whitespaces": "repeated whitespace",
    "add_dummy_prefix": "the space before the text",
    "precompiled_charsmap": "normalization",
}
_MOST_EDITS = 50
_KEEP_THE_TRAINED = (
    "Find out which of the two files the model was trained with. Make tokenizer.json again from the SentencePiece "
    "model if it was that one, and otherwise correct the SentencePiece model or leave it out."
)


class SentencePieceNormalizerDiffers(Fault, code="sentencepiece-normalizer-differs", grade=FAIL):
    """The SentencePiece model and tokenizer.json normalize text differently."""

    hurts = effects.WORSE_IN_SOME
    advice = _KEEP_THE_TRAINED

    other: str  # the file or engine that disagrees with the SentencePiece model
    stored: bool | str  # a switch, or the name of the character map
    others_value: bool | str
    is_reference: bool  # the SentencePiece model is the reference, so it must not be edited

    def summary(self) -> str:
        subject = _NORMALIZER_FIELDS[str(self.place.key[-1])]
        return f"engines give different ids: {self.place.file} and {self.other} disagree on {subject}"

    def cause(self) -> str:
        stored = f"the {self.stored} table" if isinstance(self.stored, str) else as_stored(self.stored)
        return f"{self.place} is {stored}, and {self.other} does otherwise"

    def proposed_fix(self) -> Fix:
        file = self.place.file
        if self.is_reference:
            return Fix(f"ship a tokenizer.json that is made from {file} and keeps this setting")
        fix = Fix.setting(self.place, self.others_value)
        text = f"{fix.text}, or make tokenizer.json again from {file} if the model was trained with that"
        return Fix(text, fix.edits, risk=effects.EITHER_FILE)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "other": self.other}


class _VocabulariesDiffer(Fault):
    source: str
    count: int
    token_id: int
    stored: str | None
    expected: str | None

    def summary(self) -> str:
        tokens = counted(self.count, "token")
        return f"engines disagree on {tokens}: {self.place} and {self.source} have different vocabularies"

    def values(self) -> dict[str, object]:
        return {
            "id": self.token_id,
            "stored": self.stored,
            "source": self.source,
            "meant": self.expected,
            "count": self.count,
        }


class SentencePiecePiecesDiffer(_VocabulariesDiffer, code="sentencepiece-pieces-differ", grade=FAIL):
    """The SentencePiece model has other tokens than tokenizer.json."""

    hurts = effects.WORSE_IN_SOME
    advice = _KEEP_THE_TRAINED

    corrections: tuple[Edit, ...] = ()

    def cause(self) -> str:
        stored = "absent" if self.stored is None else quote(self.stored)
        expected = quote_or_nothing(self.expected)
        return f"{self.place}: piece {self.token_id} is {stored}, and {self.source} has {expected}"

    def proposed_fix(self) -> Fix:
        text = f"ship the {self.place} that {self.source} was made from, or none"
        return Fix(text, self.corrections, risk=effects.EITHER_FILE)


class RanksDiffer(Fault, code="ranks-differ", grade=FAIL):
    """tekken.json or a tiktoken file has other tokens or merges than tokenizer.json."""

    hurts = effects.WORSE_IN_SOME
    advice = "Find out which of the two files the model was trained with, and make the other again from it."

    source: str

    def proposed_fix(self) -> Fix:
        return Fix(f"ship the {self.place} that {self.source} was made from, or make {self.source} again from it")


class RankedTokensDiffer(_VocabulariesDiffer, RanksDiffer):
    def cause(self) -> str:
        return (
            f"{self.place} has {quote_or_nothing(self.stored)} at id {self.token_id}, "
            f"where {self.source} has {quote_or_nothing(self.expected)}"
        )


class RankedMergesDiffer(RanksDiffer):
    def summary(self) -> str:
        return (
            f"engines give different ids: {self.place} and {self.source} have the same tokens, "
            "and merge them differently"
        )

    def cause(self) -> str:
        return f"{self.place} merges in the order of its ids, and model.merges of {self.source} does not"

    def values(self) -> dict[str, object]:
        return {"case": "merges", "source": self.source}


class SplitPatternDiffers(Fault, code="split-pattern-differs", grade=FAIL):
    """Two files or engines split text with different regular expressions."""

    hurts = effects.WORSE_IN_SOME
    advice = (
        "Put the pattern that the model was trained with in every file, and ship a tokenizer.json that has it. "
        "The one that comes with tekken.json or the tiktoken file is usually the original."
    )

    engine: str
    source: str
    text: str
    rank_file: str

    def summary(self) -> str:
        return effects.splits_differently(self.engine, self.text, self.source)


class PatternsOfFilesDiffer(SplitPatternDiffers):
    other: Place

    def cause(self) -> str:
        return f"{self.place} is another split pattern than {self.other}"

    def proposed_fix(self) -> Fix:
        return Fix(
            "put the pattern that the model was trained with in both; "
            f"the one beside {self.rank_file} is usually the original"
        )

    def values(self) -> dict[str, object]:
        return {"other": self.other}


class PatternAssumed(SplitPatternDiffers, blame="engine"):
    """The release has no tokenizer.json, and the engine makes one from the rank file with a pattern of its own."""

    def cause(self) -> str:
        return f"{self.place} gives the split pattern, and {self.engine} reads {self.rank_file} with one of its own"

    def proposed_fix(self) -> Fix:
        return Fix("ship a tokenizer.json with that pattern")

    def values(self) -> dict[str, object]:
        return {"case": "assumed", "engine": self.engine}


def other_normalizer(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try turning over each switch of the SentencePiece model's normalizer, and emptying its character map."""
    side = _sentencepiece_side(comparison)
    if not side or comparison.backend.format.converted:
        return
    reader, proto = side
    spec = proto.normalizer_spec
    changes: dict[str, tuple[bool | str, bool | str]] = {  # by field: what it holds, and what to try
        "remove_extra_whitespaces": (spec.remove_extra_whitespaces, not spec.remove_extra_whitespaces),
        "add_dummy_prefix": (spec.add_dummy_prefix, not spec.add_dummy_prefix),
    }
    tokenizer = reader.release.require_folder().json(hf.TOKENIZER)
    if tokenizer and spec.precompiled_charsmap and not pipeline.has_step(tokenizer, "normalizer", "Precompiled"):
        changes["precompiled_charsmap"] = spec.name, ""
    is_reference = reader is not comparison.backend
    for key, (stored, value) in changes.items():
        place = Place(reader.label, ("normalizer_spec", key))
        fault = SentencePieceNormalizerDiffers(
            place=place,
            other=comparison.backend.label if is_reference else comparison.source,
            stored=stored,
            others_value=value,
            is_reference=is_reference,
        )
        yield Explanation(fault, imitating_edits=(place.set_to(value),) if is_reference else (), is_guess=True)


def other_pieces(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Look for pieces of the SentencePiece model that are not the vocabulary's tokens at the same ids."""
    side = _sentencepiece_side(comparison)
    if not side:
        return
    reader, proto = side
    vocabulary = reader.release.vocabulary
    ids = sorted(vocabulary.tokens.keys() - vocabulary.added_by_id.keys())
    pieces = dict(zip(ids, reader.pieces(ids), strict=True))
    wrong = [token_id for token_id in ids if pieces[token_id] != vocabulary.tokens[token_id]]
    if not wrong:
        return
    place = Place(reader.label)
    fault = SentencePiecePiecesDiffer(
        place=place,
        source=vocabulary.file,
        count=len(wrong),
        token_id=wrong[0],
        stored=pieces[wrong[0]] or None,
        expected=vocabulary.tokens[wrong[0]],
    )
    if wrong[-1] < len(proto.pieces) and len(wrong) <= _MOST_EDITS:
        edits = [place.child("pieces", token_id, "piece").set_to(vocabulary.tokens[token_id]) for token_id in wrong]
        with_edits = replace(fault, corrections=tuple(edits))
        yield Explanation(with_edits, edit="backend" if reader is comparison.backend else "reference")
    wrong_ids = set(wrong)
    yield Explanation(fault, excuse=lambda other: not wrong_ids.isdisjoint([*other.expected, *other.actual]))


def _sentencepiece_side(comparison: Comparison) -> tuple[Backend, Any] | None:
    """Return whichever of the two backends reads a SentencePiece model, and that model's protobuf."""
    for backend in (comparison.backend, comparison.reference):
        if isinstance(backend.format, SentencePieceModel):
            return backend, backend.format.proto
    return None


def other_split(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try giving the reference the engine's split pattern, where one of the two reads a rank file."""
    reference_files = comparison.reference.format
    engine_files = comparison.backend.format
    if isinstance(engine_files, Ranked) and reference_json(comparison):
        pattern = engine_files.pattern()
        in_json = single_split(reference_json(comparison))
        if not in_json or in_json.text != pattern.text:
            differ = PatternsOfFilesDiffer(
                place=pattern.place,
                engine=comparison.engine,
                source=comparison.source,
                text=difference.text,
                rank_file=str(engine_files.file),
                other=in_json.place if in_json else _PRE_TOKENIZER,
            )
            yield Explanation(differ, imitating_edits=(_PRE_TOKENIZER.set_to(byte_level_split([pattern.text])),))
    elif isinstance(reference_files, Ranked) and not engine_files.converted:
        pattern = reference_files.pattern()
        loaded = single_split(comparison.backend.description.get("pipeline", {}))
        if loaded and loaded.text != pattern.text and not reference_files.folder.has(hf.TOKENIZER):
            assumed = PatternAssumed(
                place=pattern.place,
                engine=comparison.engine,
                source=comparison.source,
                text=difference.text,
                rank_file=str(reference_files.file),
            )
            yield Explanation(assumed, imitating_edits=(_pattern_edit(reference_files, loaded.text),))


def _pattern_edit(files: Ranked, pattern: str) -> Edit:
    """Make the edit that gives these files another split pattern. It replaces any Python file, so it is no fix."""
    place = files.pattern().place
    if isinstance(files, RankFile):
        return Place(place.file).set_to(f"Encoding(pat_str={pattern!r})")
    return place.set_to(pattern)


def other_ranks(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try giving tokenizer.json the tokens and merges that the engine's rank file implies."""
    files = comparison.backend.format
    tokenizer = reference_json(comparison)
    if not isinstance(files, Ranked) or not tokenizer or pipeline.model_type(tokenizer) != "BPE":
        return
    vocabulary = comparison.reference.release.vocabulary
    added = vocabulary.added_by_id
    stored = {token_id: text for token_id, text in files.ordinary_tokens.items() if token_id not in added}
    ids = (stored.keys() | vocabulary.tokens.keys()) - added.keys()
    wrong = sorted(token_id for token_id in ids if stored.get(token_id) != vocabulary.tokens.get(token_id))
    place = Place(str(files.file))
    fault: Fault
    if wrong:
        fault = RankedTokensDiffer(
            place=place,
            source=comparison.source,
            count=len(wrong),
            token_id=wrong[0],
            stored=stored.get(wrong[0]),
            expected=vocabulary.tokens.get(wrong[0]),
        )
    else:
        fault = RankedMergesDiffer(place=place, source=comparison.source)
    vocab = {text: token_id for token_id, text in stored.items()}
    merges = merges_from_scores({text: -token_id for text, token_id in vocab.items()})
    vocab |= {token.text: token.id for token in vocabulary.added_tokens.values()}
    edits = (_MODEL.child("vocab").set_to(vocab), _MODEL.child("merges").set_to(merges))
    yield Explanation(fault, imitating_edits=edits)
