"""The added tokens as each file lists them."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator

from tokparity.artifacts import folder as hf
from tokparity.artifacts.declarations import Place
from tokparity.artifacts.release import Release
from tokparity.artifacts.vocabulary import FLAGS, Marker, listed_markers, misnumbered, named_tokens, token_text
from tokparity.results import Edit, Finding, Status
from tokparity.text import counted, listing, one_line, quote

_DECODER = "added_tokens_decoder"
_FLAG_EFFECTS = {
    "lstrip": "swallows the whitespace before it",
    "rstrip": "swallows the whitespace after it",
    "single_word": "is only found between word boundaries",
    "normalized": "is looked for only in normalized text",
}


def list_conflicts(release: Release) -> Iterator[Finding]:
    """tokenizer_config.json and added_tokens.json against the vocabulary, which is taken to be right."""
    if not (folder := release.folder):
        return
    vocabulary, listed = release.vocabulary, listed_markers(folder)
    for file in (hf.TOKENIZER_CONFIG, hf.ADDED_TOKENS):
        if wrong := [marker for marker in listed[file] if vocabulary.tokens.get(marker.id) != marker.text]:
            # Engines go by the text, so an entry with none, or with one that is listed rightly too, may do no harm.
            rightly = {marker.text for marker in listed[file] if marker not in wrong} | {""}
            is_stray = all(marker.text in rightly for marker in wrong)
            yield _other_token(release, file, wrong).but(status=Status.WARN if is_stray else Status.FAIL)
    if slips := misnumbered(folder):
        at, real = next(iter(slips.items()))
        place, record = Place(hf.TOKENIZER, ("added_tokens", at, "id")), folder.json(hf.TOKENIZER)["added_tokens"][at]
        yield Finding(
            code="marker-id-wrong",
            status=Status.WARN,
            blame="model",
            summary=f"{quote(record['content'])} has its id only because engines ignore the one in {hf.TOKENIZER}",
            cause=f"{place} is {record['id']}, and its place in that list and {hf.TOKENIZER_CONFIG} give {real}",
            fix=place.advice(real),
            edits=tuple(Place(place.file, ("added_tokens", at, "id")).set_to(real) for at, real in slips.items()),
        )
    same_token = [
        (marker, meant)
        for marker in listed[hf.TOKENIZER_CONFIG]
        if (meant := vocabulary.markers.get(marker.text)) and meant.id == marker.id
    ]
    for flag in (*FLAGS, "special"):
        if wrong := [meant for marker, meant in same_token if _has(marker, flag) != _has(meant, flag)]:
            place, value = Place(hf.TOKENIZER_CONFIG, (_DECODER, str(wrong[0].id), flag)), _has(wrong[0], flag)
            yield Finding(
                code="added-token-flags-differ",
                status=Status.WARN,
                blame="model",
                summary=f"two files give {listing(quote(marker.text) for marker in wrong)} different {flag} flags",
                cause=f"{place} is {json.dumps(not value)}, and {vocabulary.file} has {json.dumps(value)}",
                fix=place.advice(value),
                edits=tuple(
                    Place(place.file, (_DECODER, str(item.id), flag)).set_to(_has(item, flag)) for item in wrong
                ),
            )


def shared_ids(release: Release) -> Iterator[Finding]:
    stored = release.folder.json(hf.TOKENIZER).get("model", {}).get("vocab") if release.folder else None
    if isinstance(stored, dict) and len(set(stored.values())) < len(stored):
        ((token_id, _),) = Counter(stored.values()).most_common(1)
        names = " and ".join(quote(text) for text, own in stored.items() if own == token_id)
        yield Finding(
            code="token-id-shared",
            status=Status.WARN,
            blame="model",
            summary="two tokens have one id, so which of them it decodes to is a matter of chance",
            cause=f"{hf.TOKENIZER}: model.vocab gives {token_id} to {one_line(names)}",
            fix="give each token the id that it was trained with",
        )


def roles_outside_vocabulary(release: Release) -> Iterator[Finding]:
    """transformers gives a special token that it cannot find a new id, after the last."""
    if not (folder := release.folder) or not folder.has(hf.TOKENIZER):
        return
    vocabulary = release.vocabulary
    listed = {marker.text for markers in listed_markers(folder).values() for marker in markers}
    missing: dict[str, list[Place]] = {}
    for file in (hf.TOKENIZER_CONFIG, hf.SPECIAL_TOKENS_MAP):
        config = folder.json(file)
        named = {(key,): text for key, text in named_tokens(config).items()}
        extra = reversed(list(enumerate(config.get("additional_special_tokens") or [])))
        places = [*named.items(), *[(("additional_special_tokens", at), token_text(item)) for at, item in extra]]
        for key, text in places:
            if text and text not in vocabulary.ids and text not in listed:
                missing.setdefault(text, []).append(Place(file, key))
    for text, where in missing.items():
        yield Finding(
            code="token-not-in-vocabulary",
            status=Status.FAIL,
            blame="model",
            summary=f"{quote(text)} is named as a special token, and is not in the vocabulary",
            cause=f"{where[0]} is {quote(text)}, so transformers appends it as a new id that no other engine has",
            fix=f"name a token that {vocabulary.file} has, or add this one there and give it an embedding row",
            edits=tuple(place.removed() for place in where),
        )


def flag_finding(release: Release, flag: str) -> Finding:
    """For a flag that some engine was seen not to follow, or that keeps a marker from being found."""
    flagged = [marker for marker in release.vocabulary.markers.values() if flag in marker.flags]
    names = listing(quote(marker.text) for marker in flagged)
    return Finding(
        code="marker-flag",
        status=Status.FAIL,
        blame="model",
        summary=f"{names} {_FLAG_EFFECTS[flag]} in some engines and not in others",
        cause=f"{release.vocabulary.file}: {flag} is true for the added token {names}",
        fix=f"set {flag} to false for it in {hf.TOKENIZER} and {hf.TOKENIZER_CONFIG}, "
        "unless the model was trained with it",
        edits=flag_edits(release, flagged, flag, False),
    )


def flag_edits(release: Release, markers: list[Marker], flag: str, value: bool) -> tuple[Edit, ...]:
    if not (folder := release.folder):
        return ()
    ids, listed = {marker.id for marker in markers}, listed_markers(folder)
    places = [
        Place(hf.TOKENIZER, ("added_tokens", at, flag))
        for at, item in enumerate(listed[hf.TOKENIZER])
        if item.id in ids
    ]
    places += [
        Place(hf.TOKENIZER_CONFIG, (_DECODER, str(item.id), flag))
        for item in listed[hf.TOKENIZER_CONFIG]
        if item.id in ids
    ]
    return tuple(place.set_to(value) for place in places)


def _other_token(release: Release, file: str, wrong: list[Marker]) -> Finding:
    vocabulary, first = release.vocabulary, wrong[0]
    present = vocabulary.tokens.get(first.id)
    edits: list[Edit] = []
    for marker in wrong:
        meant = vocabulary.tokens.get(marker.id)
        if file == hf.ADDED_TOKENS:
            place = Place(file, (marker.text,))
            edits.append(
                place.set_to(vocabulary.ids[marker.text]) if marker.text in vocabulary.ids else place.removed()
            )
        else:
            place = Place(file, (_DECODER, str(marker.id)))
            edits.append(Place(file, (*place.key, "content")).set_to(meant) if meant else place.removed())
    listed_at = Place(file, (_DECODER,) if file == hf.TOKENIZER_CONFIG else ())
    return Finding(
        code="added-tokens-differ",
        status=Status.FAIL,
        blame="model",
        summary=f"{file} and {vocabulary.file} differ in {counted(len(wrong), 'added token')}",
        cause=f"{listed_at} has {quote(first.text)} at id {first.id}, "
        f"where {vocabulary.file} has {'nothing' if present is None else quote(present)}",
        fix=f"make {file} follow {vocabulary.file}, or if {quote(first.text)} is meant, put it in every file",
        edits=tuple(edits),
    )


def _has(marker: Marker, flag: str) -> bool:
    return marker.special if flag == "special" else flag in marker.flags
