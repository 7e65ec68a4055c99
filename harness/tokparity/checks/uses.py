"""The special tokens that uses other than chat depend on: those of code infill, and the one an embedding pools."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend
from tokparity.checks.files.folder import require_pooling_config
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Edit, Place, Proof, Token
from tokparity.core.text import as_stored
from tokparity.facts.model import Model
from tokparity.release.formats import Format
from tokparity.release.terms import POOLED_SIDES, Pooling, Vocabulary
from tokparity.search.prove import prove

InfillIds = dict[str, int]  # by role

_INFILL_ROLES = ("prefix", "suffix", "middle")
# The words by which vocabularies name those three. One alone may be an HTML tag, so all three must be there.
_INFILL_WORDS = (
    _INFILL_ROLES,
    ("pre", "suf", "mid"),
    ("pre", "post", "mid"),
    ("begin", "hole", "end"),
    ("start", "hole", "end"),
)


class InfillTokensUnknown(Fault, code="infill-markers-unknown", grade=WARN):
    """An engine does not know the fill-in-the-middle tokens."""

    hurts = "Users of editor plugins that call /infill get an error, or completions that do not fit."
    advice = (
        "If the model was trained for infill, set tokenizer.ggml.fim_pre_token_id, "
        "fim_suf_token_id and fim_mid_token_id in the GGUF."
    )

    engine: str
    tokens: Sample
    role: str  # the first that the engine has wrong, and the one that the place is for
    stored: int | None
    loaded: Token | None
    remedies: tuple[Edit, ...]
    may_be_unused: bool  # the vocabulary has these tokens whatever the model was trained for

    def summary(self) -> str:
        return f"{self.engine} cannot do code infill: it does not know the tokens {self.tokens}"

    def whom_it_affects(self) -> str:
        return "that matters only if the model was trained for infill"

    def cause(self) -> str:
        loaded = self.loaded or "nothing"
        return f"{self.place} is {as_stored(self.stored)}, and {self.engine} takes {loaded} for the {self.role} token"

    def proposed_fix(self) -> Fix:
        changes = ", ".join(f"{edit.key[0]} to {edit.value}" for edit in self.remedies)
        text = f"set {changes} in {self.place.file}"
        if self.may_be_unused:
            return Fix(f"if the model was trained for infill, {text}, and see that prompts have its order")
        return Fix(text, self.remedies if self.proof is Proof.CURED else ())

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "markers": self.tokens}


class PooledTokenAbsent(Fault, code="pooled-token-absent", grade=WARN):
    """The token that is pooled is never added to text."""

    hurts = "Users get worse search results with no error, if the model was trained to pool a special token."
    advice = (
        "If it was, have the tokenizer add that token. "
        "If it was not, or callers write the token themselves, accept the finding under `known:`."
    )

    role: str  # "bos" if the first token is pooled, and "eos" if the last is
    stored: object
    reference: str
    adding_place: Place  # the setting that would make the tokenizer add the token

    @property
    def end(self) -> str:
        return "first" if self.role == "bos" else "last"

    def summary(self) -> str:
        return f"embeddings are pooled from the text's {self.end} word: the tokenizer adds no special token there"

    def cause(self) -> str:
        side = "before" if self.role == "bos" else "after"
        return (
            f"{self.place} is {as_stored(self.stored)}, which pools the {self.end} token, "
            f"and {self.reference} puts nothing {side} plain text"
        )

    def proposed_fix(self) -> Fix:
        return Fix(
            f"if the model was trained with a special token there, have {self.adding_place} add it; "
            "if it was not, or callers write it, accept this under `known:`"
        )

    def values(self) -> dict[str, object]:
        return {"end": self.end}


class PoolingDiffers(Fault, code="pooling-differs", grade=FAIL):
    """A GGUF pools embeddings differently from its source."""

    hurts = "The GGUF's users get worse search results, and vectors that do not match those of the original model."
    advice = (
        "Set the GGUF's pooling_type to the mode in 1_Pooling/config.json, unless the model is a reranker. "
        "If there is no such type, pool the tokens' states in your own code."
    )

    format_title: str
    stored: object
    modes: tuple[str, ...]
    expected_modes: tuple[str, ...]
    expected_by: Place
    right_value: int | None  # None if the format has no way to pool in the expected modes

    def summary(self) -> str:
        return f"the {self.format_title} gives other embeddings than the original model: it pools differently"

    def cause(self) -> str:
        modes, expected = ", ".join(self.modes), ", ".join(self.expected_modes)
        return f"{self.place} is {as_stored(self.stored)} ({modes}), and {self.expected_by} asks for {expected}"

    def proposed_fix(self) -> Fix:
        if "rank" in self.modes:
            return Fix("unless this is a reranker, convert the model again")
        if self.right_value is None:
            return Fix(f"have the engine return every token's state, and pool them as {self.expected_by} says")
        return Fix.setting(self.place, self.right_value)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "meant": self.expected_modes}


def infill_token_sets(model: Model, backend: Backend) -> list[InfillIds]:
    """List each set of fill-in-the-middle tokens in the engine's vocabulary, the likeliest first."""
    if "infill" not in backend.description:
        raise InapplicableError(f"{backend.kind.title} leaves infill prompts to its caller")
    if not model.uses & {"chat", "completion"}:
        raise InapplicableError("the model does not generate")
    token_sets = list(_sets_by_name(backend.format.vocabulary or model.vocabulary))
    if not token_sets:
        raise InapplicableError("the vocabulary has no fill-in-the-middle tokens")
    return token_sets


def has_infill_tokens(vocabulary: Vocabulary) -> bool:
    return any(_sets_by_name(vocabulary))


def _sets_by_name(vocabulary: Vocabulary) -> Iterator[InfillIds]:
    """Find three tags that differ only in their infill words, such as <fim_prefix>, <fim_suffix> and <fim_middle>."""
    tags = {text: token_id for text, token_id in vocabulary.ids.items() if text.endswith((">", "]")) and len(text) > 4}
    tags |= {text: token.id for text, token in vocabulary.added_tokens.items()}
    ids = {text.lower(): token_id for text, token_id in tags.items()}
    for words in _INFILL_WORDS:
        for text in ids:
            before, found, after = text.rpartition(words[0])
            if found and all(before + word + after in ids for word in words):
                yield {role: ids[before + word + after] for role, word in zip(_INFILL_ROLES, words, strict=True)}


def unknown_infill_tokens(model: Model, backend: Backend, token_sets: list[InfillIds]) -> Fault:
    """Make the fault for an engine that has loaded none of these sets. Its fix completes the nearest of them."""
    vocabulary = model.vocabulary
    loaded = backend.description["infill"]
    expected = max(token_sets, key=lambda ids: len(set(ids.values()) & set(loaded.values())))
    wrong_roles = [role for role in expected if loaded.get(role) != expected[role]]
    settings = {role: backend.format.settings.infill_setting(role) for role in wrong_roles}
    edits = tuple(setting.place.set_to(expected[role]) for role, setting in settings.items())
    # Mistral's tokenizer library reserves [PREFIX] together with [INST], whatever the model was trained for.
    is_reserved = vocabulary.ids.get("[PREFIX]") == expected["prefix"] and "[INST]" in vocabulary.added_tokens
    may_be_unused = is_reserved and set(loaded.values()) == {None}
    role = wrong_roles[0]
    fault = InfillTokensUnknown(
        place=settings[role].place,
        grade=NOTE if may_be_unused and "completion" not in model.uses else WARN,
        engine=backend.kind.title,
        tokens=vocabulary.sample(expected.values()),
        role=role,
        stored=settings[role].stored,
        loaded=vocabulary.token(loaded.get(role)),
        remedies=edits,
        may_be_unused=may_be_unused,
    )
    if may_be_unused:
        return fault
    return fault.with_proof(prove(lambda edited: edited.description["infill"] == expected, (backend, edits)))


def poolings(model: Model) -> list[tuple[Format, Pooling]]:
    """List how each format of the release pools embeddings. A GGUF comes after its source."""
    require_pooling_config(model.release)
    formats = sorted(model.release.formats, key=lambda files: files.converted)
    found = [(files, pooling) for files in formats if (pooling := files.pooling())]
    if not found or not found[0][1].is_stated:
        raise InapplicableError("no file says how embeddings are pooled")
    return found


def single_token_modes(pooling: Pooling) -> list[str]:
    """List the modes that pool only the first or the last token, where it is for the tokenizer to add that token."""
    return [mode for mode in pooling.modes if mode in POOLED_SIDES and pooling.takes_plain_text]


def pooled_token_absent(model: Model, pooling: Pooling, mode: str) -> Fault:
    role = POOLED_SIDES[mode]
    setting = pooling.modes[mode]
    reference = model.wrapping_reference
    return PooledTokenAbsent(
        place=setting.place,
        role=role,
        stored=setting.stored,
        reference=reference.label,
        adding_place=reference.format.settings.bos_eos_place(role),
    )


def explain_other_pooling(expected: Pooling, conversion: Format, actual: Pooling) -> Iterator[Fault]:
    """Yield the fault of a GGUF that pools in other modes than its source, unless it can do no better."""
    right_value = actual.value_for(list(expected.modes))
    if right_value is None and "none" in actual.modes:
        return  # it leaves to its caller a pooling that it has no type for
    setting = next(iter(actual.modes.values()))
    yield PoolingDiffers(
        place=setting.place,
        grade=FAIL if actual.is_stated else WARN,  # with none stated, a server asks its user to name one
        format_title=conversion.title,
        stored=setting.stored,
        modes=tuple(actual.modes),
        expected_modes=tuple(expected.modes),
        expected_by=next(iter(expected.modes.values())).place,
        right_value=right_value,
    )
