"""The edits that put new tokens into every tokenizer file."""

import json
import re
from collections.abc import Iterator

from tokparity.core.results import Edit, Place, as_ids
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release
from tokparity.release.terms import FLAGS, RESERVED

_LISTS = ("additional_special_tokens", "extra_special_tokens")
_NAMING_FILES = (hf.TOKENIZER_CONFIG, hf.SPECIAL_TOKENS_MAP, hf.CONFIG, hf.GENERATION_CONFIG)


def reserved_slots(release: Release, folder: Folder) -> list[int]:
    """Those that no template, config, post-processor or merge has a use for."""
    settings = [
        {
            key: value
            for key, value in folder.json(name).items()
            if key != "added_tokens_decoder" and not (key in _LISTS and isinstance(value, list))
        }
        for name in _NAMING_FILES
    ]
    tokenizer = folder.json(hf.TOKENIZER)
    sources = [template.source for template in release.templates]
    text = json.dumps([settings, tokenizer.get("post_processor"), sources], ensure_ascii=False)
    ids = set(_ids_in(settings))
    merged = {merge.replace(" ", "", 1) for merge in pipeline.merges(tokenizer)}
    return sorted(
        token_id
        for token_id, token in release.vocabulary.tokens.items()
        if RESERVED.fullmatch(token) and token not in text and token_id not in ids and token not in merged
    )


def token_edits(release: Release, folder: Folder, new: dict[int, str]) -> list[Edit]:
    """An id that has a token now is renamed, and any other is appended."""
    old = {token_id: release.vocabulary.tokens[token_id] for token_id in new if token_id in release.vocabulary.tokens}
    records = {at: {"content": text, **dict.fromkeys(FLAGS, False), "special": True} for at, text in new.items()}
    edits = list(_renames(folder, old, new))
    if tokenizer := folder.json(hf.TOKENIZER):
        listed = [record["id"] for record in tokenizer.get("added_tokens", [])]
        for token_id, record in records.items():
            listed += [] if token_id in listed else [token_id]
            place = Place(hf.TOKENIZER, ("added_tokens", listed.index(token_id)))
            edits.append(place.set_to({"id": token_id, **record}))
    # Adding this key to a file without it would make transformers ignore the other lists.
    if "added_tokens_decoder" in folder.json(hf.TOKENIZER_CONFIG) or not (tokenizer or folder.has(hf.ADDED_TOKENS)):
        decoder = Place(hf.TOKENIZER_CONFIG, ("added_tokens_decoder",))
        edits += [decoder.child(str(at)).set_to(record) for at, record in records.items()]
    if folder.has(hf.ADDED_TOKENS):
        edits += [Place(hf.ADDED_TOKENS, (text,)).set_to(at) for at, text in new.items() if at not in old]
    return edits


def stop_edits(folder: Folder, stops: list[int]) -> Iterator[Edit]:
    config = folder.json(hf.CONFIG)
    files = filter(folder.has, (hf.GENERATION_CONFIG, hf.CONFIG))
    places = [(Place(name, ("eos_token_id",)), folder.json(name)) for name in files]
    if "eos_token_id" in (nested := config.get("text_config") or {}):
        places.append((Place(hf.CONFIG, ("text_config", "eos_token_id")), nested))
    for place, section in places or [(Place(hf.GENERATION_CONFIG, ("eos_token_id",)), {})]:
        present = as_ids(section.get("eos_token_id")) or as_ids(folder.model_setting("eos_token_id"))
        if (wanted := list(dict.fromkeys([*present, *stops]))) != as_ids(section.get("eos_token_id")):
            yield place.set_to(wanted)


def _renames(folder: Folder, old: dict[int, str], new: dict[int, str]) -> Iterator[Edit]:
    stored = folder.json(hf.TOKENIZER).get("model", {}).get("vocab", {})
    tables: list[tuple[str, tuple[str, ...], hf.Json]] = [(hf.TOKENIZER, ("model", "vocab"), stored)]
    tables += [(name, (), folder.json(name)) for name in (hf.VOCAB_JSON, hf.ADDED_TOKENS)]
    pieces = {piece.piece: at for at, piece in enumerate(folder.sentencepiece.pieces)} if folder.sentencepiece else {}
    for token_id, text in old.items():
        for file, key, table in tables:
            if isinstance(table, dict) and text in table:
                yield from (Place(file, (*key, text)).removed(), Place(file, (*key, new[token_id])).set_to(token_id))
        if isinstance(stored, list) and token_id < len(stored):
            yield Place(hf.TOKENIZER, ("model", "vocab", token_id, 0)).set_to(new[token_id])
        if text in pieces:
            yield Place(str(folder.sentencepiece_file), ("pieces", pieces[text], "piece")).set_to(new[token_id])
        for file in _NAMING_FILES[:2]:
            for name in _LISTS:
                items = enumerate(folder.json(file).get(name) or [])
                yield from (
                    Place(file, (name, at)).set_to(new[token_id]) for at, item in items if hf.token_text(item) == text
                )
    if old and (lines := folder.text(hf.VOCAB_TEXT)):
        renamed = {text: new[token_id] for token_id, text in old.items()}
        yield Place(hf.VOCAB_TEXT).set_to("\n".join(renamed.get(line, line) for line in lines.split("\n")))


def _ids_in(value: object, key: str = "") -> Iterator[int]:
    """The numbers under keys that are about tokens."""
    if isinstance(value, dict):
        yield from (token_id for name, item in value.items() for token_id in _ids_in(item, name))
    elif isinstance(value, list):
        yield from (token_id for item in value for token_id in _ids_in(item, key))
    elif type(value) is int and re.search("token_i|_ids|suppress", key):
        yield value
