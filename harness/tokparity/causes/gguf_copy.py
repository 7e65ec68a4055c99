"""Where the metadata of a GGUF differs from the folder that it was made from."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend
from tokparity.causes import effects
from tokparity.causes.effects import quote_or_nothing
from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.results import GGUF, Edit, Token
from tokparity.core.text import as_literal, as_stored, counted, quote
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import TokenType
from tokparity.release.gguf.source import ExpectedMetadata
from tokparity.release.release import Release
from tokparity.search.comparison import GuessedValue

_MOST_SINGLE_EDITS = 20  # with more differences than this, a fix writes the whole array again
# The array that each kind of tokenizer splits words by.
_RANKING_KEYS = {"gpt2": gguf.MERGES, "llama": gguf.SCORES, "t5": gguf.SCORES}


def rebuild_edit(key: str) -> Edit:
    """Make the edit that writes a key of the GGUF again from the source folder."""
    return Edit(file=GGUF, key=(key,), action="rebuild")


class GgufKindWrong(Fault, code="gguf-kind-wrong", grade=FAIL):
    """`tokenizer.ggml.model` names another kind of tokenizer than the GGUF was made from."""

    hurts = "Users of the GGUF get an error or a crash, or answers to prompts that were split in the wrong way."
    advice = effects.FIX_GGUF

    stored: str
    expected: str
    source: str
    missing_key: str | None  # the merges or scores that the right kind needs, if the GGUF lacks them

    def summary(self) -> str:
        return f"the GGUF gives wrong ids or does not load: it names another kind of tokenizer than {self.source} is"

    def cause(self) -> str:
        return f"{self.place} is {quote(self.stored)}, and {self.source} is of the {self.expected} kind"

    def proposed_fix(self) -> Fix:
        fix = Fix.setting(self.place, self.expected)
        return Fix(fix.text, (*fix.edits, rebuild_edit(self.missing_key))) if self.missing_key else fix

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "source": self.source, "to": self.expected}


class GgufPreWrong(Fault, code="gguf-pre-wrong", grade=FAIL):
    """`tokenizer.ggml.pre` is absent, or names another pre-tokenizer than the model's."""

    hurts = effects.WORSE_FROM_GGUF
    advice = effects.FIX_GGUF

    stored: str | None

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


class PreSplitsDifferently(GuessedValue, GgufPreWrong):
    """An engine gave other ids for `text` than the reference, and `expected` is a name that may end that."""

    engine: str
    source: str
    text: str
    expected: str
    bos_edit: Edit | None = None  # keeps BOS as it is, where the new name would change whether it is added

    def summary(self) -> str:
        return effects.splits_differently(self.engine, self.text, self.source)

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}, which selects another pre-tokenizer than the model's"

    def proposed_fix(self) -> Fix:
        fix = Fix.setting(self.place, self.expected)
        if not self.bos_edit:
            return fix
        text = f"{fix.text}, and {self.bos_edit.key[0]} to {as_literal(self.bos_edit.value)}"
        return Fix(text, (*fix.edits, self.bos_edit))


class PreMergesDifferently(PreSplitsDifferently):
    """The name also decides `ignore_merges`, and that is what makes the difference."""

    source_ignores_merges: bool

    def summary(self) -> str:
        if self.source_ignores_merges:
            return f"prompts get different ids in {self.engine}: it splits some words that {self.source} keeps whole"
        return f"prompts get different ids in {self.engine}: it keeps some words whole that {self.source} splits"

    def cause(self) -> str:
        verb = "lacks" if self.source_ignores_merges else "turns on"
        return f"{self.place} is {as_stored(self.stored)}, which {verb} ignore_merges, unlike {self.source}"


class _Miscopied(Fault):
    """An array that the source folder can restore."""

    source: str
    restoring_edits: tuple[Edit, ...]

    def proposed_fix(self) -> Fix:
        keys = dict.fromkeys(str(edit.key[0]) for edit in self.restoring_edits)
        return Fix(f"write {' and '.join(keys)} again from {self.source}", self.restoring_edits)


class GgufTokensDiffer(_Miscopied, code="gguf-tokens-differ", grade=FAIL):
    """The GGUF has other tokens than the tokenizer that it was made from."""

    hurts = "Users of the GGUF whose prompts or replies hold those tokens get other ids or other text, with no error."
    advice = effects.FIX_GGUF

    count: int
    token_id: int
    stored: str | None
    expected: str

    def summary(self) -> str:
        tokens = counted(self.count, "token")
        return f"prompts or replies come out wrong with the GGUF: it differs from {self.source} in {tokens}"

    def cause(self) -> str:
        stored = quote_or_nothing(self.stored)
        return f"{self.place} has {stored} at id {self.token_id}, where {self.source} has {quote(self.expected)}"

    def values(self) -> dict[str, object]:
        return {
            "stored": self.stored,
            "id": self.token_id,
            "source": self.source,
            "meant": self.expected,
            "count": self.count,
        }


class GgufTokenTypeWrong(Fault, code="gguf-token-type-wrong", grade=FAIL):
    """A token has the wrong type in the GGUF."""

    hurts = (
        "Users of the GGUF: a special token is split into pieces or printed, or an ordinary one vanishes from replies."
    )
    advice = effects.FIX_GGUF

    stored: int


class TokenTypesDiffer(_Miscopied, GgufTokenTypeWrong):
    count: int
    token: Token | None
    expected: int

    def summary(self) -> str:
        tokens = counted(self.count, "token")
        return f"engines mishandle {tokens} of the GGUF, such as {self.token}: the token type is wrong"

    def cause(self) -> str:
        return f"{self.place} is {_type_name(self.stored)} for {self.token}, and should be {_type_name(self.expected)}"

    def values(self) -> dict[str, object]:
        return {
            "stored": _type_name(self.stored),
            "token": self.token,
            "meant": _type_name(self.expected),
            "count": self.count,
        }


class GgufMergesDiffer(_Miscopied, code="gguf-merges-differ", grade=FAIL):
    """The GGUF has other merges than the tokenizer that it was made from."""

    hurts = effects.WORSE_FROM_GGUF
    advice = effects.FIX_GGUF

    length: int
    expected_length: int
    first_rank: int

    def summary(self) -> str:
        return f"prompts can get different ids from the GGUF: its merges are not those of {self.source}"

    def cause(self) -> str:
        return (
            f"{self.place} has {counted(self.length, 'merge')} and {self.source} has {self.expected_length:,}; "
            f"they first differ at number {self.first_rank:,}"
        )

    def values(self) -> dict[str, object]:
        return {"length": self.length, "source": self.source, "meant": self.expected_length, "at": self.first_rank}


class GgufScoresWrong(Fault, code="gguf-scores-differ", grade=FAIL):
    """The GGUF's token scores are all the same, or not those of the tokenizer that it was made from."""

    hurts = effects.WORSE_FROM_GGUF
    advice = effects.FIX_GGUF


class ScoresDiffer(_Miscopied, GgufScoresWrong):
    count: int
    token: Token | None
    stored: float | None
    expected: float

    def summary(self) -> str:
        return (
            f"prompts can get different ids from the GGUF: it differs from its source in {counted(self.count, 'score')}"
        )

    def cause(self) -> str:
        stored = "nothing" if self.stored is None else self.stored
        return f"{self.place} has {stored} for {self.token}, where the source folder gives {self.expected}"

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "token": self.token, "meant": self.expected, "count": self.count}


class GgufNormalizerWrong(Fault, code="gguf-normalizer", grade=FAIL):
    """The GGUF normalizes text differently from the tokenizer that it was made from."""

    hurts = effects.WORSE_FROM_GGUF
    advice = effects.FIX_GGUF


class CharsmapDiffers(_Miscopied, GgufNormalizerWrong):
    is_present: bool

    def summary(self) -> str:
        return f"prompts can get different ids from the GGUF: its normalization table is not that of {self.source}"

    def cause(self) -> str:
        return f"{self.place} is another table" if self.is_present else f"{self.place} is absent"

    def values(self) -> dict[str, object]:
        return {"case": "character-map", "present": self.is_present}


def kind_fault(release: Release) -> Fault | None:
    """Compare the kind of tokenizer that the release's GGUF names with that of its folder."""
    header = release.require_gguf()
    expected = release.expected_metadata.value(gguf.KIND)
    if expected in (None, header.kind):
        return None
    ranking_key = _RANKING_KEYS.get(expected)
    return GgufKindWrong(
        place=header.place(gguf.KIND),
        stored=header.kind,
        expected=expected,
        source=release.vocabulary.file,
        missing_key=None if ranking_key in header.metadata else ranking_key,
    )


def copy_faults(backend: Backend) -> Iterator[Fault]:
    """Compare each array of the GGUF that this engine reads with its source. Other engines have no such faults."""
    release = backend.release
    if not backend.format.converted or not release.folder:
        return
    kind = release.require_gguf().kind
    renamed = release.expected_metadata.differing_indexes(gguf.TOKENS)
    retyped = set(release.expected_metadata.differing_indexes(gguf.TOKEN_TYPES))
    yield from _token_faults(release, renamed, retyped)
    # A wrong token is likely to have a wrong type and score too, which would be no news.
    yield from _type_faults(release, sorted(retyped.difference(renamed)))
    if kind == "gpt2":
        yield from _merge_faults(release)
    if kind in ("llama", "t5"):
        rescored = set(release.expected_metadata.differing_indexes(gguf.SCORES))
        yield from _score_faults(release, sorted(rescored.difference(renamed)))
    if kind == "t5":
        yield from _charsmap_faults(release)


def latent_copy_faults(backend: Backend) -> list[Fault]:
    """List the copy faults that change the ids of some text, even if no input shows it."""
    latent: list[Fault] = []
    for fault in copy_faults(backend):
        has_wrong_scores = isinstance(fault, ScoresDiffer) and backend.release.expected_metadata.has_exact_scores
        if has_wrong_scores or isinstance(fault, GgufMergesDiffer):
            latent.append(fault)
    return latent


def _token_faults(release: Release, renamed: list[int], retyped: set[int]) -> Iterator[Fault]:
    expected = release.expected_metadata
    header = expected.header
    vocabulary = release.vocabulary
    # A few words are a fault of their own, so that accepting the loss of added tokens does not accept them too.
    word_ids = [token_id for token_id in renamed if token_id not in vocabulary.added_by_id]
    added_ids = [token_id for token_id in renamed if token_id in vocabulary.added_by_id]
    are_added_tokens_lost = all(header.token(token_id) not in vocabulary.ids for token_id in added_ids)
    groups = [word_ids, added_ids] if are_added_tokens_lost and len(word_ids) <= _MOST_SINGLE_EDITS else [renamed]
    for ids in filter(None, groups):
        if max(ids) < len(header.tokens):
            edits = _restoring_edits(expected, gguf.TOKENS, ids)
            edits += _restoring_edits(expected, gguf.TOKEN_TYPES, sorted(retyped.intersection(ids)))
        else:  # every array must grow
            keys = [key for key in (gguf.TOKENS, gguf.TOKEN_TYPES, gguf.SCORES) if header.metadata.get(key)]
            edits = tuple(map(rebuild_edit, keys or [gguf.TOKENS]))
        # An added token tells the reader most.
        shown_id = max(ids, key=lambda token_id: (token_id in vocabulary.added_by_id, token_id))
        yield GgufTokensDiffer(
            place=header.place(gguf.TOKENS),
            source=vocabulary.file,
            restoring_edits=edits,
            count=len(ids),
            token_id=shown_id,
            stored=header.token(shown_id),
            expected=expected.value(gguf.TOKENS)[shown_id],
        )


def _type_faults(release: Release, ids: list[int]) -> Iterator[Fault]:
    expected = release.expected_metadata
    header = expected.header
    if ids and ids[0] < len(header.tokens):
        yield TokenTypesDiffer(
            place=header.place(gguf.TOKEN_TYPES),
            source=release.vocabulary.file,
            restoring_edits=_restoring_edits(expected, gguf.TOKEN_TYPES, ids),
            count=len(ids),
            token=release.vocabulary.token(ids[0]),
            stored=header.token_type(ids[0]),
            expected=expected.value(gguf.TOKEN_TYPES)[ids[0]],
        )


def _merge_faults(release: Release) -> Iterator[Fault]:
    expected = release.expected_metadata
    if ranks := expected.differing_indexes(gguf.MERGES):
        yield GgufMergesDiffer(
            place=expected.header.place(gguf.MERGES),
            source=release.vocabulary.file,
            restoring_edits=(rebuild_edit(gguf.MERGES),),
            length=len(expected.header.array(gguf.MERGES)),
            expected_length=len(expected.value(gguf.MERGES)),
            first_rank=ranks[0],
        )


def _score_faults(release: Release, ids: list[int]) -> Iterator[Fault]:
    expected = release.expected_metadata
    header = expected.header
    if ids and ids[0] < len(header.tokens):
        scores = header.array(gguf.SCORES)
        yield ScoresDiffer(
            place=header.place(gguf.SCORES),
            source=release.vocabulary.file,
            restoring_edits=(rebuild_edit(gguf.SCORES),),
            count=len(ids),
            token=release.vocabulary.token(ids[0]),
            stored=scores[ids[0]] if ids[0] < len(scores) else None,
            expected=expected.value(gguf.SCORES)[ids[0]],
        )


def _charsmap_faults(release: Release) -> Iterator[Fault]:
    header = release.require_gguf()
    charsmap = release.expected_metadata.value(gguf.CHARSMAP)
    if charsmap and charsmap != header.charsmap:
        yield CharsmapDiffers(
            place=header.place(gguf.CHARSMAP),
            source=release.vocabulary.file,
            restoring_edits=(rebuild_edit(gguf.CHARSMAP),),
            is_present=gguf.CHARSMAP in header.metadata,
        )


def _restoring_edits(expected: ExpectedMetadata, key: str, ids: list[int]) -> tuple[Edit, ...]:
    header = expected.header
    if len(ids) > _MOST_SINGLE_EDITS or max(ids, default=-1) >= len(header.array(key)):
        return (rebuild_edit(key),)
    return tuple(header.place(key, token_id).set_to(expected.value(key)[token_id]) for token_id in ids)


def _type_name(token_type: int) -> str:
    return f"{token_type} ({TokenType(token_type).name})" if token_type in set(TokenType) else str(token_type)
