"""Faults that a GGUF's metadata shows by itself, or beside the folder that it was made from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.results import GGUF, Edit
from tokparity.release import effects
from tokparity.release.formats.hf_folder import SIZE_DIFFERS
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader, TokenType
from tokparity.release.gguf.source import CHARSMAP, differing_indexes, source_value
from tokparity.release.gguf.storage import refused_types

if TYPE_CHECKING:
    from tokparity.release.release import Release

_MOST_SINGLE_EDITS = 20
_CONVERT = "convert the model again, so that {place.field} is whole"
_RESTORE = "write {keys} again from {source}"
_CONVERT_OR_FIX = (
    "Convert the model again. Or run `tokparity fix FOLDER --gguf FILE --out NEW` with the very folder that the GGUF "
    "was made from, which corrects the metadata in a copy."
)
_STORED = {"cause": "{place} is {stored|json}", "values": "stored"}

KEY_MISSING = Code(
    "gguf-key-missing", FAIL, "conversion", "The GGUF lacks its tokens, its merges or the kind of its tokenizer."
).says(
    summary="the GGUF does not load: it lacks {place.field}",
    cause="{place} is absent or empty",
    fix=_CONVERT,
    hurts=effects.GGUF_REFUSED,
    advice=_CONVERT_OR_FIX,
)
DUPLICATE_TOKEN = Code(
    "gguf-duplicate-token", FAIL, "conversion", "The GGUF has the same token at two ids.", values="text ids"
).says(
    summary="llama.cpp cannot use the GGUF: it has the token {text|quoted} twice",
    cause="{place} has {text|quoted} twice, at ids {ids[0]} and {ids[1]}",
    fix=_CONVERT,
    hurts=effects.GGUF_REFUSED,
    advice=_CONVERT_OR_FIX,
)
ARRAY_SHORT = Code(
    "gguf-array-short",
    FAIL,
    "conversion",
    "The GGUF has fewer token types or scores than tokens.",
    values="length size",
).says(
    summary="llama.cpp cannot use the GGUF: {place.field} has fewer entries than there are tokens",
    cause="{place} has {length|number} entries for {size|number} tokens",
    fix=_CONVERT,
    hurts=effects.GGUF_REFUSED,
    advice=_CONVERT_OR_FIX,
)
ROLE_WRONG = Code(
    "gguf-role-wrong", FAIL, "conversion", "The GGUF's id for BOS, EOS, UNK or PAD is wrong or absent."
).says(
    summary="engines get the wrong {role|upper} token from the GGUF: its id is not {meant or 'that of a token'}",
    cause="{place} is {stored|json}<% if size is not none %>, and there are {size|number} tokens<% endif %>",
    values="stored size",
    hurts="Users of the GGUF: with a wrong BOS every prompt starts wrongly, and with a wrong EOS replies can run on.",
    advice=effects.FIX_GGUF,
)
NO_ROLE_MEANT = ROLE_WRONG.says(fix="set {place.field} to the id of the {role|upper} token")
KIND_WRONG = Code(
    "gguf-kind-wrong",
    FAIL,
    "conversion",
    "`tokenizer.ggml.model` names another kind of tokenizer than the GGUF was made from.",
    values="stored source to",
).says(
    summary="the GGUF gives wrong ids or does not load: it names another kind of tokenizer than {source} is",
    cause="{place} is {stored|quoted}, and {source} is of the {to} kind",
    hurts="Users of the GGUF get an error or a crash, or answers to prompts that were split in the wrong way.",
    advice=effects.FIX_GGUF,
)
PRE_WRONG = Code(
    "gguf-pre-wrong",
    FAIL,
    "conversion",
    "`tokenizer.ggml.pre` is absent, or names another pre-tokenizer than the model's.",
).says(
    summary=effects.SPLITS_DIFFERENTLY,
    cause="{place} is {stored|json}, which selects another pre-tokenizer than the model's",
    values="stored",
    hurts=effects.WORSE_FROM_GGUF,
    advice=effects.FIX_GGUF,
)
PRE_ABSENT = PRE_WRONG.says(
    case="absent",
    status=WARN,
    summary="prompts may get wrong ids: the GGUF names no pre-tokenizer, so engines must guess how to split text",
    fix="check it with its source folder (tokparity check FOLDER --gguf FILE), which finds the right value",
    **_STORED,
)
TOKENS_DIFFER = Code(
    "gguf-tokens-differ", FAIL, "conversion", "The GGUF has other tokens than the tokenizer that it was made from."
).says(
    summary="prompts or replies come out wrong with the GGUF: it differs from {source} in {count|counted('token')}",
    cause="{place} has {stored|quoted} at id {id}, where {source} has {meant|quoted}",
    fix=_RESTORE,
    values="stored id source meant",
    hurts="Users of the GGUF whose prompts or replies hold those tokens get other ids or other text, with no error.",
    advice=effects.FIX_GGUF,
)
TYPE_WRONG = Code("gguf-token-type-wrong", FAIL, "conversion", "A token has the wrong type in the GGUF.").says(
    summary="engines mishandle {count|counted('token')} of the GGUF, such as {token}: the token type is wrong",
    cause="{place} is {stored} for {token}, and should be {meant}",
    fix=_RESTORE,
    values="stored token meant",
    hurts="Users of the GGUF: a special token is split into pieces or printed, "
    "or an ordinary one vanishes from replies.",
    advice=effects.FIX_GGUF,
)
MARKER_UNTYPED = TYPE_WRONG.says(
    case="in-template",
    summary="the model is given the chat template's {text|quoted} in pieces: the GGUF does not mark it as special",
    cause="{place} is {stored} for {text|quoted}, and should be 3 (CONTROL)",
    fix=KIND_WRONG.fix,
    values="stored text",
)
MERGES_DIFFER = Code(
    "gguf-merges-differ",
    FAIL,
    "conversion",
    "The GGUF has other merges than the tokenizer that it was made from.",
    values="length source meant at",
).says(
    summary="prompts can get other ids from the GGUF: its merges are not those of {source}",
    cause="{place} has {length|counted('merge')} and {source} has {meant|number}; "
    "they first differ at number {at|number}",
    fix=_RESTORE,
    hurts=effects.WORSE_FROM_GGUF,
    advice=effects.FIX_GGUF,
)
SCORES_DIFFER = Code(
    "gguf-scores-differ",
    FAIL,
    "conversion",
    "The GGUF's token scores are all the same, or not those of the tokenizer that it was made from.",
).says(
    summary="prompts can get other ids from the GGUF: it differs from its source in {count|counted('score')}",
    cause="{place} has {stored} for {token}, where the source folder gives {meant}",
    fix=_RESTORE,
    values="stored token meant",
    hurts=effects.WORSE_FROM_GGUF,
    advice=effects.FIX_GGUF,
)
SCORES_FLAT = SCORES_DIFFER.says(
    case="flat",
    summary="words are split at the wrong places: the GGUF has no scores that rank one token above another",
    cause="{place} is absent, or the same for every token",
    fix=_CONVERT,
    values="",
)
NORMALIZER = Code(
    "gguf-normalizer",
    FAIL,
    "conversion",
    "The GGUF normalizes text differently from the tokenizer that it was made from.",
).says(
    summary="prompts get other ids in {engine}: it disagrees with {source} on {subject}",
    hurts=effects.WORSE_FROM_GGUF,
    advice=effects.FIX_GGUF,
    **_STORED,
)
CHARSMAP_DIFFERS = NORMALIZER.says(
    case="character-map",
    summary="prompts can get other ids from the GGUF: its normalization table is not that of {source}",
    cause="{place} is {'another table' if present else 'absent'}",
    fix=_RESTORE,
    values="present",
)
ROWS_DIFFER = SIZE_DIFFERS.says(
    case="gguf",
    blame="conversion",
    summary="llama.cpp refuses the weights: the GGUF's tokens and embedding rows differ in number",
    cause="{place} has {count|number} tokens, and token_embd.weight has {rows|number} rows",
    fix="convert the model again, with vocab_size in config.json set to the number of rows",
    values="count rows",
)


def wrong_role(release: Release, header: GgufHeader, role: str, meant: int | None = None) -> Fault:
    place, stored = header.place(key := gguf.ROLE_KEYS[role]), header.metadata.get(key)
    meant = release.role_id(role) if meant is None else meant
    size = len(header.tokens) if stored is not None and not header.token(stored) else None
    code, fix = (NO_ROLE_MEANT, {}) if meant in (None, stored) else (ROLE_WRONG, {"to": meant})
    return code.at(place, role=role, stored=stored, size=size, meant=release.vocabulary.token(meant), **fix)


def wrong_kind(release: Release, header: GgufHeader) -> Fault | None:
    if (kind := source_value(release, gguf.KIND)) in (None, header.kind):
        return None
    needed = {"gpt2": gguf.MERGES, "llama": gguf.SCORES, "t5": gguf.SCORES}.get(kind)
    finding = KIND_WRONG.at(header.place(gguf.KIND), stored=header.kind, source=release.vocabulary.file, to=kind)
    lacks_it = needed and needed not in header.metadata
    return finding.but(edits=(*finding.edits, _rebuild(str(needed)))) if lacks_it else finding


def unsound(release: Release, header: GgufHeader) -> Iterator[Fault]:
    """What makes engines refuse a GGUF or abort on it."""

    def defect(code: Code, key: str, **words: object) -> Fault:
        return code.at(header.place(key), **words).but(edits=(_rebuild(key),) if source_value(release, key) else ())

    yield from refused_types(header)
    tokens = header.tokens
    for key in (gguf.KIND, gguf.TOKENS, *[gguf.MERGES] * (header.kind == "gpt2")):
        if not header.metadata.get(key):
            yield defect(KEY_MISSING, key)
    if twice := next((token for token, count in Counter(tokens).items() if count > 1 and token), None):
        ids = [at for at, token in enumerate(tokens) if token == twice]
        yield defect(DUPLICATE_TOKEN, gguf.TOKENS, text=twice, ids=ids[:2])
    for key in (gguf.TOKEN_TYPES, gguf.SCORES):
        if key in header.metadata and len(header.array(key)) < len(tokens):
            yield defect(ARRAY_SHORT, key, length=len(header.array(key)), size=len(tokens))


def implausible(release: Release, header: GgufHeader) -> Iterator[Fault]:
    """What loads, and is wrong whatever the source was. With a source, the comparison says more."""
    metadata, kind = header.metadata, None if release.folder else header.kind
    if kind == "gpt2" and not metadata.get(gguf.PRE):
        yield PRE_ABSENT.at(header.place(gguf.PRE), stored=metadata.get(gguf.PRE))
    if kind in ("llama", "t5") and len(set(header.array(gguf.SCORES))) <= 1:
        yield SCORES_FLAT.at(header.place(gguf.SCORES))
    if kind == "gpt2" and metadata.get(gguf.add_key("bos")) and gguf.ROLE_KEYS["bos"] not in metadata:
        yield wrong_role(release, header, "bos")


def copy_faults(release: Release, header: GgufHeader) -> Iterator[Fault]:
    """The arrays that differ from the source's, each with the edits that restore it."""
    vocabulary, size = release.vocabulary, len(header.tokens)

    def fault(code: Code, key: str, edits: tuple[Edit, ...] = (), **words: object) -> Fault:
        edits = edits or (_rebuild(key),)
        keys = " and ".join(dict.fromkeys(str(edit.key[0]) for edit in edits))
        return code.at(header.place(key), source=vocabulary.file, keys=keys, **words).but(edits=edits)

    def restored(key: str, ids: list[int]) -> tuple[Edit, ...]:
        if len(ids) > _MOST_SINGLE_EDITS or max(ids, default=-1) >= len(header.array(key)):
            return (_rebuild(key),)
        return tuple(header.place(key, at).set_to(source_value(release, key)[at]) for at in ids)

    renamed, retyped = differing_indexes(release, gguf.TOKENS), set(differing_indexes(release, gguf.TOKEN_TYPES))
    # A few words are a fault of their own, so that accepting the markers that a converter loses does not cover them.
    words = [token_id for token_id in renamed if token_id not in vocabulary.added_by_id]
    lost = [token_id for token_id in renamed if token_id in vocabulary.added_by_id]
    is_apart = len(words) <= _MOST_SINGLE_EDITS and all(header.token(at) not in vocabulary.ids for at in lost)
    for ids in filter(None, [words, lost] if is_apart else [renamed]):
        at = max(ids, key=lambda token_id: (token_id in vocabulary.added_by_id, token_id))  # a marker tells most
        edits = restored(gguf.TOKENS, ids) + restored(gguf.TOKEN_TYPES, sorted(retyped.intersection(ids)))
        if max(ids) >= size:
            edits = tuple(map(_rebuild, filter(header.metadata.get, (gguf.TOKENS, gguf.TOKEN_TYPES, gguf.SCORES))))
        stored, meant = header.token(at), source_value(release, gguf.TOKENS)[at]
        yield fault(TOKENS_DIFFER, gguf.TOKENS, edits, count=len(ids), id=at, stored=stored, meant=meant)
    if (ids := sorted(retyped.difference(renamed))) and (at := ids[0]) < size:
        stored, meant = map(_type_name, (header.token_type(at), source_value(release, gguf.TOKEN_TYPES)[at]))
        values = {"count": len(ids), "token": vocabulary.token(at), "stored": stored, "meant": meant}
        yield fault(TYPE_WRONG, gguf.TOKEN_TYPES, restored(gguf.TOKEN_TYPES, ids), **values)
    if header.kind == "gpt2" and (ranks := differing_indexes(release, gguf.MERGES)):
        length, meant = len(header.array(gguf.MERGES)), len(source_value(release, gguf.MERGES))
        yield fault(MERGES_DIFFER, gguf.MERGES, length=length, meant=meant, at=ranks[0])
    rescored = differing_indexes(release, gguf.SCORES) if header.kind in ("llama", "t5") else []
    if (ids := sorted(set(rescored).difference(renamed))) and (at := ids[0]) < size:
        score, meant = next(iter(header.array(gguf.SCORES)[at:]), None), source_value(release, gguf.SCORES)[at]
        yield fault(SCORES_DIFFER, gguf.SCORES, count=len(ids), token=vocabulary.token(at), stored=score, meant=meant)
    charsmap = source_value(release, CHARSMAP) if header.kind == "t5" else None
    if charsmap and charsmap != bytes(byte % 256 for byte in header.array(CHARSMAP)):
        yield fault(CHARSMAP_DIFFERS, CHARSMAP, present=CHARSMAP in header.metadata)


def _rebuild(key: str) -> Edit:
    return Edit(file=GGUF, key=(key,), action="rebuild")


def _type_name(token_type: int) -> str:
    return f"{token_type} ({TokenType(token_type).name})" if token_type in set(TokenType) else str(token_type)
