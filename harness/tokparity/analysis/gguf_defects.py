"""Faults that a GGUF's metadata shows by itself, or beside the folder that it was made from."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator

from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import GGUF, gguf_place
from tokparity.artifacts.gguf_header import GgufHeader, TokenType
from tokparity.artifacts.gguf_source import CHARSMAP, differing_indexes, source_value
from tokparity.artifacts.release import Release
from tokparity.results import Edit, Finding, Status
from tokparity.text import counted, quote

# Values of tokenizer.ggml.pre to try, one for each split, commonest first. Each is tried on the engine itself.
SPLIT_NAMES = (
    "gpt-2", "llama-bpe", "qwen2", "smollm", "gpt-4o", "tekken", "deepseek-v3", "deepseek-llm", "deepseek-coder",
    "dbrx", "glm4", "qwen35", "falcon", "bloom", "viking", "chameleon", "seed-coder", "kimi-k2", "hunyuan-dense",
    "bailingmoe", "superbpe", "minimax-m2", "tiny_aya", "afmoe", "exaone-moe", "jais-2", "youtu", "minicpm5",
    "tekken-num3", "granite-embed-multi-97m", "laguna", "grok-2", "gemma4", "default",
)  # fmt: skip
_MOST_SINGLE_EDITS = 20


def stored(header: GgufHeader, key: str) -> str:
    value = header.metadata.get(key)
    return f"{gguf_place(header, key)} is {'absent' if value is None else json.dumps(value)}"


def gguf_role_finding(release: Release, header: gguf.GgufHeader, role: str) -> Finding:
    key, meant = gguf.ROLE_KEYS[role], release.role_id(role)
    value = header.metadata.get(key)
    beyond = f", and there are {len(header.tokens):,} tokens" if value is not None and not header.token(value) else ""
    place = gguf_place(header, key)
    return Finding(
        code="gguf-role-wrong",
        status=Status.FAIL,
        blame="conversion",
        summary=f"the GGUF's {role.upper()} is not {'a token' if meant is None else release.vocabulary.show(meant)}",
        cause=stored(header, key) + beyond,
        fix=f"set {key} to the id of the {role.upper()} token" if meant in (None, value) else place.advice(meant),
        edits=() if meant in (None, value) else (place.set_to(meant),),
    )


def kind_fault(release: Release) -> Finding | None:
    header, kind = release.gguf, source_value(release, gguf.KIND)
    if not header or not kind or kind == header.metadata.get(gguf.KIND):
        return None
    place = gguf_place(header, gguf.KIND)
    needed = {"gpt2": gguf.MERGES, "llama": gguf.SCORES, "t5": gguf.SCORES}.get(kind)
    rebuilt = (_rebuild(needed),) if needed and needed not in header.metadata else ()
    return Finding(
        code="gguf-kind-wrong",
        status=Status.FAIL,
        blame="conversion",
        summary="the GGUF names another kind of tokenizer than its source has",
        cause=f"{place} is {quote(header.metadata.get(gguf.KIND, ''))}, "
        f"and {release.vocabulary.file} is of the {kind} kind",
        fix=place.advice(kind),
        edits=(place.set_to(kind), *rebuilt),
    )


def copy_faults(release: Release) -> Iterator[Finding]:
    """The arrays that differ from the source's, each with the edits that restore it."""
    if header := release.gguf:
        for compare in (_other_tokens, _other_types, _other_merges, _other_scores, _other_charsmap):
            if finding := compare(release, header):
                yield finding


def _other_tokens(release: Release, header: GgufHeader) -> Finding | None:
    if not (ids := differing_indexes(release, gguf.TOKENS)):
        return None
    vocabulary = release.vocabulary
    shown = max(ids, key=lambda token_id: (token_id in vocabulary.marker_ids, token_id))  # a marker tells most
    present, meant = header.token(shown), source_value(release, gguf.TOKENS)[shown]
    retyped = sorted(set(ids).intersection(differing_indexes(release, gguf.TOKEN_TYPES)))
    edits = _restore(release, gguf.TOKENS, ids) + _restore(release, gguf.TOKEN_TYPES, retyped)
    if max(ids) >= len(header.tokens):
        edits = tuple(_rebuild(key) for key in (gguf.TOKENS, gguf.TOKEN_TYPES, gguf.SCORES) if key in header.metadata)
    return _copy_fault(
        "gguf-tokens-differ",
        f"the GGUF and {vocabulary.file} differ in {counted(len(ids), 'token')}",
        f"{gguf_place(header, gguf.TOKENS)} has {'nothing' if present is None else quote(present)} at id {shown}, "
        f"where {vocabulary.file} has {quote(meant)}",
        edits,
    )


def _other_types(release: Release, header: GgufHeader) -> Finding | None:
    ids = sorted(set(differing_indexes(release, gguf.TOKEN_TYPES)).difference(differing_indexes(release, gguf.TOKENS)))
    if not ids or ids[0] >= len(header.tokens):
        return None
    return _copy_fault(
        "gguf-token-type-wrong",
        f"the GGUF gives {counted(len(ids), 'token')} the wrong type",
        f"{gguf_place(header, gguf.TOKEN_TYPES)} is {_type_name(header.token_type(ids[0]))} "
        f"for {release.vocabulary.show(ids[0])}, "
        f"and should be {_type_name(source_value(release, gguf.TOKEN_TYPES)[ids[0]])}",
        _restore(release, gguf.TOKEN_TYPES, ids),
    )


def _other_merges(release: Release, header: GgufHeader) -> Finding | None:
    if header.metadata.get(gguf.KIND) != "gpt2" or not (indexes := differing_indexes(release, gguf.MERGES)):
        return None
    source = release.vocabulary.file
    return _copy_fault(
        "gguf-merges-differ",
        f"the GGUF's merges are not those of {source}",
        f"{gguf_place(header, gguf.MERGES)} has {counted(len(header.array(gguf.MERGES)), 'merge')} and {source} has "
        f"{len(source_value(release, gguf.MERGES)):,}; they first differ at number {indexes[0]:,}",
        (_rebuild(gguf.MERGES),),
    )


def _other_scores(release: Release, header: GgufHeader) -> Finding | None:
    if header.metadata.get(gguf.KIND) not in ("llama", "t5"):
        return None
    ids = sorted(set(differing_indexes(release, gguf.SCORES)).difference(differing_indexes(release, gguf.TOKENS)))
    if not ids or ids[0] >= len(header.tokens):
        return None
    present = header.array(gguf.SCORES)[ids[0] : ids[0] + 1]
    return _copy_fault(
        "gguf-scores-differ",
        f"the GGUF and its source differ in {counted(len(ids), 'score')}",
        f"{gguf_place(header, gguf.SCORES)} has {present[0] if present else 'nothing'} "
        f"for {release.vocabulary.show(ids[0])}, where the source gives {source_value(release, gguf.SCORES)[ids[0]]}",
        (_rebuild(gguf.SCORES),),
    )


def _other_charsmap(release: Release, header: GgufHeader) -> Finding | None:
    meant = source_value(release, CHARSMAP) if header.metadata.get(gguf.KIND) == "t5" else None
    if not meant or meant == bytes(byte % 256 for byte in header.array(CHARSMAP)):
        return None
    return _copy_fault(
        "gguf-normalizer",
        f"the GGUF's character map is not that of {release.vocabulary.file}",
        f"{gguf_place(header, CHARSMAP)} is {'another map' if CHARSMAP in header.metadata else 'absent'}",
        (_rebuild(CHARSMAP),),
    )


def unsound(release: Release) -> Iterator[Finding]:
    """What makes engines refuse a GGUF or abort on it."""
    if not (header := release.gguf):
        return
    tokens, kind = header.tokens, header.metadata.get(gguf.KIND)
    for key in (gguf.KIND, gguf.TOKENS, *((gguf.MERGES,) if kind == "gpt2" else ())):
        if not header.metadata.get(key):
            cause = f"{gguf_place(header, key)} is absent or empty"
            yield _defect(release, "gguf-key-missing", "the GGUF lacks part of its tokenizer", cause, key)
    if twice := [token for token, count in Counter(tokens).items() if count > 1 and token]:
        ids = [token_id for token_id, token in enumerate(tokens) if token == twice[0]]
        cause = f"{gguf_place(header, gguf.TOKENS)} has {quote(twice[0])} twice, at ids {ids[0]} and {ids[1]}"
        yield _defect(release, "gguf-duplicate-token", "the GGUF has a duplicate token", cause, gguf.TOKENS)
    for key in (gguf.TOKEN_TYPES, gguf.SCORES):
        if key in header.metadata and len(header.array(key)) < len(tokens):
            cause = f"{gguf_place(header, key)} has {len(header.array(key)):,} entries for {len(tokens):,} tokens"
            yield _defect(release, "gguf-array-short", "the GGUF's arrays differ in length", cause, key)


def implausible(release: Release) -> Iterator[Finding]:
    """What loads, and is wrong whatever the source was. With a source, the comparison says more."""
    if not (header := release.gguf) or release.folder:
        return
    metadata, kind = header.metadata, header.metadata.get(gguf.KIND)
    if kind == "gpt2" and not metadata.get(gguf.PRE):
        finding = _defect(
            release, "gguf-pre-wrong", "engines must guess how to split text", stored(header, gguf.PRE), gguf.PRE
        )
        yield finding.but(status=Status.WARN, fix="check it with its source folder, which finds the right value")
    if kind in ("llama", "t5") and len(set(header.array(gguf.SCORES))) <= 1:
        cause = f"{gguf_place(header, gguf.SCORES)} is absent, or the same for every token"
        yield _defect(
            release, "gguf-scores-differ", "nothing ranks one split of a word above another", cause, gguf.SCORES
        )
    if kind == "gpt2" and metadata.get(gguf.add_key("bos")) and gguf.ROLE_KEYS["bos"] not in metadata:
        yield gguf_role_finding(release, header, "bos")


def _defect(release: Release, code: str, summary: str, cause: str, key: str) -> Finding:
    edits = (_rebuild(key),) if release.folder and source_value(release, key) else ()
    return Finding(
        code=code, status=Status.FAIL, blame="conversion", summary=summary, cause=cause,
        fix=f"convert the model again, so that {key} is whole", edits=edits,
    )  # fmt: skip


def _copy_fault(code: str, summary: str, cause: str, edits: tuple[Edit, ...]) -> Finding:
    keys = " and ".join(dict.fromkeys(str(edit.key[0]) for edit in edits))
    return Finding(
        code=code, status=Status.FAIL, blame="conversion", summary=summary, cause=cause,
        fix=f"write {keys} as the source has it", edits=edits,
    )  # fmt: skip


def _restore(release: Release, key: str, indexes: list[int]) -> tuple[Edit, ...]:
    header = release.gguf
    assert header
    if len(indexes) > _MOST_SINGLE_EDITS or max(indexes, default=-1) >= len(header.array(key)):
        return (_rebuild(key),)
    meant = source_value(release, key)
    return tuple(gguf_place(header, key, index).set_to(meant[index]) for index in indexes)


def _rebuild(key: str) -> Edit:
    return Edit(file=GGUF, key=(key,), action="rebuild")


def _type_name(token_type: int) -> str:
    return f"{token_type} ({TokenType(token_type).name})" if token_type in set(TokenType) else str(token_type)
