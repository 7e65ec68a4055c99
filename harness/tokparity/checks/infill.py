"""Fill-in-the-middle tokens."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import NOTE, WARN, Fault
from tokparity.facts.model import Model
from tokparity.release.terms import Vocabulary
from tokparity.search.prove import observe

Markers = dict[str, int]

_ROLES = ("prefix", "suffix", "middle")
# One of these words alone may be an HTML tag. It takes three names that differ in nothing else.
_WORDS = (_ROLES, ("pre", "suf", "mid"), ("pre", "post", "mid"), ("begin", "hole", "end"), ("start", "hole", "end"))
# Mistral's tokenizer library reserves these together, whatever the model was trained for.
_RESERVED_PREFIX, _RESERVED_BESIDE_IT = "[PREFIX]", "[INST]"

UNKNOWN = Code("infill-markers-unknown", WARN, "conversion").says(
    meaning="An engine does not know the fill-in-the-middle tokens.",
    summary="code infill does not work in {engine}: it does not know the tokens {markers}",
    cause="{place} is {stored|json}, and {engine} takes {taken} for the {role} token",
    fix="set {changes} in {place.file}",
    values="stored markers",
    hurts="Users of editor plugins that call /infill get an error, or completions that do not fit.",
    advice="If the model was trained for infill, set tokenizer.ggml.fim_pre_token_id, "
    "fim_suf_token_id and fim_mid_token_id in the GGUF.",
)
MAYBE_UNUSED = UNKNOWN.says(
    fix="if the model was trained for infill, set {changes} in {place.file}, and see that prompts have its order"
)


def infill_tokens(model: Model, backend: Backend) -> list[Markers]:
    """Each set that the engine's file has, the likeliest first."""
    if "infill" not in backend.description:
        raise InapplicableError(f"{backend.kind.title} leaves infill prompts to its caller")
    if not model.uses & {"chat", "completion"}:
        raise InapplicableError("the model does not generate")
    if not (found := list(_named_sets(backend.format.vocabulary or model.vocabulary))):
        raise InapplicableError("the vocabulary has no fill-in-the-middle tokens")
    return found


def unknown_tokens(model: Model, backend: Backend, sets: list[Markers]) -> Iterator[Fault]:
    if (known := backend.description["infill"]) in sets:
        return
    meant = max(sets, key=lambda markers: len(set(markers.values()) & set(known.values())))
    settings = {role: backend.format.settings.infill_setting(role) for role in meant if known.get(role) != meant[role]}
    edits = tuple(setting.place.set_to(meant[role]) for role, setting in settings.items())
    vocabulary, (role, first) = model.vocabulary, next(iter(settings.items()))
    words: dict[str, object] = {
        "engine": backend.kind.title,
        "markers": vocabulary.sample(meant.values()),
        "role": role,
    }
    words |= {"stored": first.stored, "taken": vocabulary.token(known.get(role))}
    words |= {"changes": [f"{edit.key[0]} to {edit.value}" for edit in edits]}
    is_reserved = (
        vocabulary.ids.get(_RESERVED_PREFIX) == meant["prefix"] and _RESERVED_BESIDE_IT in vocabulary.added_tokens
    )
    if is_reserved and set(known.values()) == {None}:
        yield MAYBE_UNUSED.at(first.place, **words).but(status=WARN if "completion" in model.uses else NOTE)
        return
    proved = bool(observe(lambda edited: edited.description["infill"] == meant, (backend, edits)))
    yield UNKNOWN.at(first.place, **words).but(edits=edits if proved else (), proved=proved)


def _named_sets(vocabulary: Vocabulary) -> Iterator[Markers]:
    tags = {text: at for at, text in vocabulary.tokens.items() if text.endswith((">", "]")) and len(text) > 4}
    tags |= {text: marker.id for text, marker in vocabulary.added_tokens.items()}
    ids = {text.lower(): token_id for text, token_id in tags.items()}
    for words in _WORDS:
        for text in (text for text in ids if words[0] in text):
            before, _, after = text.rpartition(words[0])
            if all(before + word + after in ids for word in words):
                yield {role: ids[before + word + after] for role, word in zip(_ROLES, words, strict=True)}
