"""The added tokens as each file of a folder lists them, and where the lists disagree."""

import itertools
from collections.abc import Iterator

from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN, Fault, Sample
from tokparity.core.memo import remembered
from tokparity.core.results import Edit, Place
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder, named_tokens, token_text
from tokparity.release.terms import FLAGS, AddedToken, Vocabulary, with_added_tokens

_DECODER = Place(hf.TOKENIZER_CONFIG, ("added_tokens_decoder",))
_RECORDS = Place(hf.TOKENIZER, ("added_tokens",))

LISTS_DIFFER = Code("added-tokens-differ", FAIL, "model", "Two files list different added tokens.").says(
    summary="engines can disagree on {count|counted('added token')}: {place.file} and {source} list different ones",
    cause="{place} has {text|quoted} at id {id}, where {source} has {meant|quoted}",
    fix="make {place.file} follow {source}, or if {text|quoted} is meant, put it in every file",
    values="text id source meant",
    hurts="Users of some engines get other ids or text for these tokens, "
    "since each engine reads its own choice of files.",
    advice="Find out which list the model was trained with, and put it in tokenizer.json, "
    "tokenizer_config.json and added_tokens.json alike.",
)
FLAGS_DIFFER = Code("added-token-flags-differ", WARN, "model", "Two files give an added token different flags.").says(
    summary="engines can disagree on {tokens|quoted}: two files set the {flag} flag differently",
    cause="{place} is {stored|json}, and {source} has {(not stored)|json}",
    values="stored source",
    hurts="Users of some engines get other ids around the token, or see it where others do not.",
    advice="Give the token the flags that the model was trained with in both files. "
    "`tokparity fix` makes tokenizer_config.json follow tokenizer.json.",
)
ID_IGNORED = Code("marker-id-wrong", WARN, "model", "An added token does not get the id that is listed for it.").says(
    summary="tools that trust {place.file} get a wrong id for {text|quoted}; tokenizers ignores the id that it lists",
    cause="{place} is {stored}, and its place in that list and tokenizer_config.json give {to}",
    values="stored to",
    hurts="Users of an engine that numbers added tokens in the other way: the model is given a wrong id, "
    "with no error.",
    advice="List the added tokens of tokenizer.json in the order of the ids that they were trained with, "
    "with no gap after the vocabulary and no id used twice.",
)
NOT_IN_VOCABULARY = Code(
    "token-not-in-vocabulary", FAIL, "model", "A config names a special token that is not in the vocabulary."
).says(
    summary="the special token {text|quoted} gets an id only in transformers: it is not in the vocabulary",
    cause="{place} is {text|quoted}, so transformers appends it as a new id that no other engine has",
    fix="name a token that {source} has, or add this one there and give it an embedding row",
    values="text",
    hurts="Users of transformers get an id that the model may have no embedding for, "
    "and other engines split the token into pieces.",
    advice="Name a token that the vocabulary has, or add this one with `tokparity add-tokens` and train it.",
)


@remembered
def listed_tokens(folder: Folder) -> dict[str, list[AddedToken]]:
    """By the file that lists them."""
    decoder = folder.json(hf.TOKENIZER_CONFIG).get(_DECODER.field, {})
    records, real_ids = folder.json(hf.TOKENIZER).get(_RECORDS.field, []), _misnumbered(folder)
    return {
        hf.TOKENIZER: [_marker(real_ids.get(at, record["id"]), record) for at, record in enumerate(records)],
        hf.TOKENIZER_CONFIG: [_marker(int(token_id), record) for token_id, record in decoder.items()],
        hf.ADDED_TOKENS: [AddedToken(token_id, text) for text, token_id in folder.json(hf.ADDED_TOKENS).items()],
    }


def added_token_names(folder: Folder) -> list[str]:
    listed = [marker.text for markers in listed_tokens(folder).values() for marker in markers]
    return [*listed, *named_tokens(folder.json(hf.TOKENIZER_CONFIG)).values()]


def with_listed_tokens(folder: Folder, file: str, tokens: dict[int, str], markers: list[AddedToken]) -> Vocabulary:
    """A vocabulary other than tokenizer.json gets its added tokens from the config files."""
    named = named_tokens(folder.json(hf.SPECIAL_TOKENS_MAP) | folder.json(hf.TOKENIZER_CONFIG)).values()
    listed = [item for name in (hf.ADDED_TOKENS, hf.TOKENIZER_CONFIG) for item in listed_tokens(folder)[name]]
    with_roles = [AddedToken(token_id, text) for token_id, text in tokens.items() if text in named]
    return with_added_tokens(file, tokens, [*markers, *with_roles, *(item for item in listed if item.text)])


def list_conflicts(folder: Folder, vocabulary: Vocabulary) -> Iterator[Fault]:
    """tokenizer_config.json and added_tokens.json against the vocabulary, which is taken to be right."""
    listed = listed_tokens(folder)
    for file in (hf.TOKENIZER_CONFIG, hf.ADDED_TOKENS) if vocabulary.tokens else ():  # else it is in a class's code
        if wrong := [marker for marker in listed[file] if vocabulary.tokens.get(marker.id) != marker.text]:
            # Engines go by the text, so an entry with none, or with one that is listed rightly too, may do no harm.
            rightly = {marker.text for marker in listed[file] if marker not in wrong} | {""}
            is_stray = all(marker.text in rightly for marker in wrong)
            yield _other_tokens(vocabulary, file, wrong).but(status=WARN if is_stray else FAIL)
    if slips := _misnumbered(folder):
        at, real = next(iter(slips.items()))
        record = folder.json(hf.TOKENIZER)[_RECORDS.field][at]
        finding = ID_IGNORED.at(_RECORDS.child(at, "id"), text=record["content"], stored=record["id"], to=real)
        yield finding.but(edits=tuple(_RECORDS.child(at, "id").set_to(real) for at, real in slips.items()))
    same_token = [
        (marker, meant)
        for marker in listed[hf.TOKENIZER_CONFIG]
        if (meant := vocabulary.added_tokens.get(marker.text)) and meant.id == marker.id
    ]
    for flag in (*FLAGS, "special"):
        if wrong := [meant for marker, meant in same_token if _has(marker, flag) != _has(meant, flag)]:
            edits = {_DECODER.child(str(item.id), flag): _has(item, flag) for item in wrong}
            (place, value), tokens = next(iter(edits.items())), Sample.of(marker.text for marker in wrong)
            words = {"tokens": tokens, "flag": flag, "source": vocabulary.file}
            finding = FLAGS_DIFFER.at(place, stored=not value, to=value, **words)
            yield finding.but(edits=tuple(itertools.starmap(Place.set_to, edits.items())))


def roles_outside_vocabulary(folder: Folder, vocabulary: Vocabulary) -> Iterator[Fault]:
    """transformers gives a special token that it cannot find a new id, after the last."""
    listed = {marker.text for markers in listed_tokens(folder).values() for marker in markers}
    missing: dict[str, list[Place]] = {}
    for file in (hf.TOKENIZER_CONFIG, hf.SPECIAL_TOKENS_MAP) if folder.has(hf.TOKENIZER) else ():
        config = folder.json(file)
        named = {(key,): text for key, text in named_tokens(config).items()}
        extra = reversed(list(enumerate(config.get("additional_special_tokens") or [])))
        for key, text in [*named.items(), *[(("additional_special_tokens", at), token_text(one)) for at, one in extra]]:
            if text and text not in vocabulary.ids and text not in listed:
                missing.setdefault(text, []).append(Place(file, key))
    for text, places in missing.items():
        finding = NOT_IN_VOCABULARY.at(places[0], text=text, source=vocabulary.file)
        yield finding.but(edits=tuple(place.removed() for place in places))


def flag_edits(folder: Folder, markers: list[AddedToken], flag: str, value: bool) -> list[Edit]:
    ids, listed = {marker.id for marker in markers}, listed_tokens(folder)
    places = [_RECORDS.child(at) for at, item in enumerate(listed[hf.TOKENIZER]) if item.id in ids]
    places += [_DECODER.child(str(item.id)) for item in listed[hf.TOKENIZER_CONFIG] if item.id in ids]
    return [place.child(flag).set_to(value) for place in places]


@remembered
def _misnumbered(folder: Folder) -> dict[int, int]:
    """By position, the added tokens whose `id` in tokenizer.json is a slip, with the id that they really get.

    `tokenizers` ignores that field and counts on from the vocabulary. It is a slip if tokenizer_config.json does too.
    """
    tokenizer, decoder = folder.json(hf.TOKENIZER), folder.json(hf.TOKENIZER_CONFIG).get(_DECODER.field, {})
    if not tokenizer or not decoder:
        return {}
    stored = tokenizer["model"]["vocab"]
    known = stored if isinstance(stored, dict) else {str(entry[0]): at for at, entry in enumerate(stored) if entry}
    slips, following = {}, itertools.count(len(stored))
    for at, record in enumerate(tokenizer.get(_RECORDS.field, [])):
        real = known[record["content"]] if record["content"] in known else next(following)
        if real != record["id"] and token_text(decoder.get(str(real))) == record["content"]:
            slips[at] = real
    return slips


def _other_tokens(vocabulary: Vocabulary, file: str, wrong: list[AddedToken]) -> Fault:
    def corrected(marker: AddedToken) -> Edit:
        if file == hf.ADDED_TOKENS:
            place, right = Place(file, (marker.text,)), vocabulary.ids.get(marker.text)
            return place.removed() if right is None else place.set_to(right)
        place, meant = _DECODER.child(str(marker.id)), vocabulary.tokens.get(marker.id)
        return place.child("content").set_to(meant) if meant else place.removed()

    place, first = Place(file) if file == hf.ADDED_TOKENS else _DECODER, wrong[0]
    words = {"text": first.text, "id": first.id, "meant": vocabulary.tokens.get(first.id), "count": len(wrong)}
    return LISTS_DIFFER.at(place, source=vocabulary.file, **words).but(edits=tuple(map(corrected, wrong)))


def _marker(token_id: int, record: hf.Json) -> AddedToken:
    flags = frozenset(flag for flag in FLAGS if record.get(flag))
    return AddedToken(token_id, record.get("content", ""), bool(record.get("special")), flags)


def _has(marker: AddedToken, flag: str) -> bool:
    return marker.special if flag == "special" else flag in marker.flags
