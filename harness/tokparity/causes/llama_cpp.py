"""Where llama.cpp departs from what a GGUF says."""

import unicodedata
from collections.abc import Iterator
from functools import partial
from operator import methodcaller

import regex

from tokparity.backends.backend import Backend
from tokparity.causes import effects
from tokparity.causes.gguf import at_key, header_of, runs_llama_cpp
from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, WARN
from tokparity.core.results import Place
from tokparity.facts.tolerance import tolerance
from tokparity.release.gguf.header import TOKENS, TokenType
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.search.comparison import Comparison, Difference, Explanation

_WORD_BEYOND_ASCII = regex.compile(r"[A-Za-z]*+[[\p{L}\p{M}]--[A-Za-z]][\p{L}\p{M}]*", regex.VERSION1)
_WIDE_SPACE = regex.compile(r"[\s--\x00-\x7f]", regex.VERSION1)
_TAG = regex.compile(r"<[^<>\s]+>|\[[^][\s]+\]")
_GIVE_IDS = "for such text, give llama.cpp ids from tokenizer.json; no key of the GGUF changes this"

CAPITALS = Code(
    "split-approximated", FAIL, "engine", "llama.cpp only approximates the model's pre-tokenizer outside ASCII."
).says(
    summary="prompts get other ids in llama.cpp: it splits mixed-case words with letters outside ASCII differently",
    cause="the model's pre-tokenizer splits words at capitals, and llama.cpp's version of it knows only A to Z",
    fix=_GIVE_IDS,
    hurts=effects.WORSE_ON_SUCH_TEXT,
    advice=effects.SEND_IDS,
)
WIDE_SPACES = CAPITALS.says(
    case="spaces",
    summary="prompts get other ids in llama.cpp: it splits text differently at spaces outside ASCII, such as U+3000",
    cause="a character range in the model's pre-tokenizer holds such spaces, "
    "and llama.cpp matches them only as whitespace",
)
NAME_MATTERS = Code("gguf-name-changes-markers", FAIL, "engine", values="stored").says(
    summary="prompts lose whitespace beside special tokens in {engine}, because of the model's name",
    cause="{place} is {stored|json}, which names a model family whose special tokens swallow whitespace",
    hurts=effects.WORSE_FROM_GGUF,
    advice="If the model was trained with that whitespace, give the GGUF a general.name without the family's name. "
    "If it was trained as that family is, leave the name.",
)
NAME_MAY_BE_MEANT = NAME_MATTERS.says(status=NOTE, fix="none is needed if the model is of that family")
RETYPED = Code(
    "token-retyped-by-name", WARN, "engine", "llama.cpp takes an ordinary token for a special one, because of its text."
).says(
    summary="text with {text|quoted} is mishandled in {engine}: it takes that ordinary token for a special one",
    cause="{engine} knows {text|quoted} by name, as a stop token or a fill-in-the-middle token",
    fix="keep that text out of prompts; no key of the GGUF changes this",
    values="engine text",
    hurts="Users whose prompts or replies hold that text: it can get other ids, vanish, or end the reply.",
    advice="Keep that text out of prompts. No key of the GGUF changes this.",
)
CUT_AT_NUL = Code("token-cut-at-nul", WARN, "engine").says(
    summary="text with U+0000 is mishandled in llama.cpp: it neither finds nor prints a token that holds it",
    cause="{place} has such a token, and llama.cpp reads each only as far as that character",
    fix="keep U+0000 out of the text",
    hurts="Only users whose text holds U+0000: it gets other ids, or is lost in decoding.",
    advice="Keep U+0000 out of the text. The GGUF needs no change.",
)
LONG_WORDS = Code("long-word-limit", WARN, "engine", values="limit engine").says(
    summary="a very long word gets other ids in {engine}: it is split, where WordPiece makes it one UNK",
    cause="{place} is {limit}, and {engine} has no such limit",
    fix="break up words of more than {limit} characters before encoding",
    hurts=effects.WORSE_ON_SUCH_TEXT,
    advice="Break up words that are longer than model.max_input_chars_per_word of tokenizer.json before you encode "
    "them.",
)
DROPS_MARKS = Code("wordpiece-drops-marks", FAIL, "engine").says(
    summary="the model never sees spacing marks in llama.cpp, such as the vowel signs of Indic scripts",
    cause="llama.cpp strips every combining mark as an accent, where BertNormalizer strips only non-spacing ones",
    fix=_GIVE_IDS,
    hurts="Users of the GGUF with text in such scripts see no error, but get the embedding of other words.",
    advice=effects.SEND_IDS,
)
TRUNCATES = Code("wordpiece-truncates-decomposition", FAIL, "engine").says(
    summary="Hangul loses its vowels in llama.cpp: it keeps only the first part of a character that decomposes",
    cause="llama.cpp's NFD maps each character to one code point, where BertNormalizer keeps all of its parts",
    fix=_GIVE_IDS,
    hurts=DROPS_MARKS.hurts,
    advice=effects.SEND_IDS,
)


def wide_space_in_a_range(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    patterns = [step.settings.get("pattern", {}).get("Regex", "") for step in _approximated_steps(comparison)]
    ranges = [pattern for pattern in patterns if regex.fullmatch(r"\[[^\\\[\]^]+\]\+", pattern)]
    if any(regex.search(pattern, "".join(_WIDE_SPACE.findall(difference.text))) for pattern in ranges):
        yield Explanation(WIDE_SPACES.at(), rewrite=lambda text: _WIDE_SPACE.sub(" ", text))


def case_approximated(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    def without_capitals(word: regex.Match[str]) -> str:
        return regex.sub(r"[\p{Lu}\p{Lt}]", "x", word[0])

    if "p{Lu}" in str(_approximated_steps(comparison)) and not difference.text.isascii():
        yield Explanation(CAPITALS.at(), rewrite=lambda text: _WORD_BEYOND_ASCII.sub(without_capitals, text))


def name_changes_added_tokens(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """llama.cpp makes markers swallow whitespace in the families that it knows by general.name."""
    header = header_of(comparison.backend)
    if header and header.metadata.get("general.name") and comparison.model.vocabulary.added_tokens_in(difference.text):
        code = NAME_MAY_BE_MEANT if comparison.backend.release.source.converted else NAME_MATTERS
        yield Explanation(at_key(comparison, code, header, "general.name", to="model"))


def retyped_by_name(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """llama.cpp makes control tokens of some names, such as </s>, even where the GGUF has them as ordinary text."""
    header, vocabulary = header_of(comparison.backend), comparison.model.vocabulary
    for text in _TAG.findall(difference.text):
        if header and (token_id := vocabulary.ids.get(text)) is not None and text not in vocabulary.added_tokens:
            is_ordinary = header.token_type(token_id) == TokenType.NORMAL
            if is_ordinary and _is_a_added_token(comparison.backend, text, token_id):
                finding = comparison.finding(RETYPED, text=text)
                yield Explanation(finding, rewrite=methodcaller("replace", text, ""), excuse=partial(_lacks, text))


def _is_a_added_token(backend: Backend, text: str, token_id: int) -> bool:
    if backend.description.get("always_shows_special"):  # then by its being found where no split would leave it whole
        return token_id in backend.encode([f"<{text}>"])[0]
    return backend.decode([(token_id,)], skip_special=True) == [""]


def _lacks(text: str, decoded: Difference) -> bool:
    return text in decoded.expected and text not in decoded.actual


def nul_in_a_token(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    header = header_of(comparison.backend)
    if header and "\0" in difference.text and any("\0" in token for token in header.tokens):
        finding = CUT_AT_NUL.at(header.place(TOKENS))
        yield Explanation(finding, excuse=lambda item: "\0" in item.text)


def long_words(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    key = "max_input_chars_per_word"
    limit = comparison.reference.description.get("pipeline", {}).get("model", {}).get(key)
    if limit and not tolerance(comparison.model).unknown_ids.isdisjoint(difference.expected):
        too_long, part = regex.compile(rf"\S{{{limit + 1},}}"), regex.compile(rf"\S{{{limit // 3}}}(?=\S)")
        finding = comparison.finding(LONG_WORDS, Place(hf.TOKENIZER, ("model", key)), limit=limit)
        yield Explanation(finding, rewrite=lambda text: too_long.sub(lambda word: part.sub(r"\g<0> ", word[0]), text))


def wordpiece_normalization(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Each is confirmed by doing to the reference's input what llama.cpp is thought to do."""
    if (header := header_of(comparison.backend)) and header.kind == "bert":
        # All marks: some that are non-spacing now, such as U+A9BD, are spacing in BertNormalizer's old tables.
        yield Explanation(DROPS_MARKS.at(), imitation=lambda text: regex.sub(r"\p{M}", "", text))
        yield Explanation(
            TRUNCATES.at(), imitation=lambda text: "".join(unicodedata.normalize("NFD", char)[0] for char in text)
        )


def _approximated_steps(comparison: Comparison) -> list[pipeline.Step]:
    """llama.cpp rewrites a split for its own regex engine."""
    is_llama_cpp = runs_llama_cpp(comparison.backend)
    return pipeline.steps(comparison.reference.description.get("pipeline", {}), "pre_tokenizer") if is_llama_cpp else []
