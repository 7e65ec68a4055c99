"""Causes in added tokens: which file lists them, and the flags and types that not every engine follows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from operator import methodcaller
from typing import ClassVar

from tokparity.backends.backend import Backend
from tokparity.causes import effects
from tokparity.causes.gguf import header_of
from tokparity.causes.gguf_copy import TokenTypesDiffer, copy_faults
from tokparity.causes.token_lists import (
    AddedTokensRenumbered,
    added_token_conflicts,
    config_conflicts,
    roles_outside_vocabulary,
)
from tokparity.causes.tokenizer_json import edited_everywhere, reads_json, reference_json
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Blame, Edit, Place, Token
from tokparity.core.text import as_stored, quote
from tokparity.facts.model import Model
from tokparity.facts.turns import framing_tokens, tokens_in_templates
from tokparity.release.formats import FolderFormat
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import TokenType
from tokparity.release.hf.added_tokens import added_token_names
from tokparity.release.hf.folder import TOKENIZER_CONFIG
from tokparity.release.release import Release
from tokparity.release.terms import FLAGS, AddedToken
from tokparity.search.comparison import Comparison, Difference, Explanation

_EFFECTS = {
    "lstrip": "swallows the whitespace before it",
    "rstrip": "swallows the whitespace after it",
    "single_word": "is only found between word boundaries",
    "normalized": "is looked for only in normalized text",
}


class AddedTokenFlag(Fault, code="marker-flag", grade=FAIL):
    """An added token has a flag that not every engine follows."""

    hurts = effects.WORSE_IN_SOME
    advice = (
        "If the model was not trained with the flag, set it to false in tokenizer.json and tokenizer_config.json. "
        "If it was, keep the flag and send the other engines ids."
    )

    flag: str
    tokens: Sample
    clearing_edits: tuple[Edit, ...]
    broken_token: str | None = None  # a token that the flag keeps even the reference from finding

    def summary(self) -> str:
        if self.broken_token is None:
            return f"engines disagree on text with {self.tokens.quoted()}: only some follow the {self.flag} flag"
        token = quote(self.broken_token)
        return f"the model is given {token} in pieces, not as its one id, when some text is next to it"

    def cause(self) -> str:
        effect = _EFFECTS[self.flag]
        return f"{self.place}: {self.flag} is true for the added token {self.tokens.quoted()}, which then {effect}"

    def proposed_fix(self) -> Fix:
        return Fix(
            f"set {self.flag} to false for it in tokenizer.json and tokenizer_config.json, "
            "unless the model was trained with it",
            self.clearing_edits,
            risk=effects.MAY_BE_TRAINED,
        )

    def values(self) -> dict[str, object]:
        return {"flag": self.flag, "tokens": self.tokens}


class SpecialTokenNotAdded(Fault, code="marker-not-added", grade=FAIL):
    """A special token of tokenizer_config.json is not among the added tokens of tokenizer.json."""

    hurts = "Users of engines that read tokenizer.json alone: the model is given the token's letters, not the token."
    advice = "List the token under added_tokens in tokenizer.json, at the id that it has. " + effects.FIX_FOLDER

    engine: str
    source: str
    tokens: Sample
    completed_list: list[dict[str, object]]

    def summary(self) -> str:
        tokens = self.tokens.quoted()
        return f"engines disagree on {tokens}: one id in {self.engine}, and split into pieces by {self.source}"

    def cause(self) -> str:
        return f"{self.place} lacks {self.tokens.quoted()}, which tokenizer_config.json lists"

    def proposed_fix(self) -> Fix:
        edit = self.place.set_to(self.completed_list)
        return Fix(f"list them in {self.place} too, at the ids that they have", (edit,))

    def values(self) -> dict[str, object]:
        return {"tokens": self.tokens}


class DefaultRoleSplitsText(Fault, code="default-role-splits-text", grade=FAIL, blame="engine"):
    """No file names a BOS, EOS or other special token, and the engine's default id for it is a word."""

    hurts = effects.WORSE_ANSWERS
    advice = "Name the right token in tokenizer_config.json, or set the key to null if the model has none."

    engine: str
    role: str
    token: Token | None

    def summary(self) -> str:
        return (
            f"prompts get different ids in {self.engine}: "
            f"it takes the ordinary token {self.token} as {self.role.upper()}, "
            "and splits text at it"
        )

    def cause(self) -> str:
        return f"{self.place} is absent, so {self.engine} takes its default id"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, None)

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "token": self.token}


class _WrongVisibility(Fault, blame="engine"):
    """An engine and the reference disagree on whether to print some added tokens when special tokens are skipped."""

    is_special: ClassVar[bool]
    right_type: ClassVar[TokenType]

    engine: str
    source: str
    tokens: Sample
    is_harmful: bool
    mistyped_ids: tuple[int, ...]  # those that have another type in the GGUF; with none, the engine is to blame

    @property
    def blame(self) -> Blame:
        return self.place.blame if self.mistyped_ids else super().blame

    def summary(self) -> str:
        verb = "show" if self.is_special else "lose"
        return f"replies in {self.engine} {verb} {self.tokens.quoted()} when special tokens are skipped"

    def whom_it_affects(self) -> str:
        return "chat users do not notice that"

    def cause(self) -> str:
        tokens = self.tokens.quoted()
        flag = f"special: {as_stored(self.is_special)}"
        if self.mistyped_ids:
            return f"{self.place} is not {self.right_type.name} for {tokens}, though it has {flag} in {self.source}"
        return f"{self.engine} decides for itself whether {tokens} is special, though it has {flag} in {self.place}"

    def proposed_fix(self) -> Fix:
        if not self.is_harmful:
            return Fix("none is needed: no reader sees it, or a server needs it to find reasoning or a tool call")
        if not self.mistyped_ids:
            return Fix(f"report this to {self.engine}; until then, decode with special tokens kept")
        number = int(self.right_type)
        edits = tuple(self.place.child(token_id).set_to(number) for token_id in self.mistyped_ids)
        return Fix(f"set its {self.place.field} to {number} ({self.right_type.name})", edits)

    def values(self) -> dict[str, object]:
        shared = {"tokens": self.tokens, "special": self.is_special}
        if self.mistyped_ids:
            return {"case": "gguf", "meant": self.right_type.name, **shared, "source": self.source}
        return {"engine": self.engine, **shared}


class SpecialTokenShown(_WrongVisibility, code="marker-shown", grade=WARN):
    """An engine prints a special token that it should skip."""

    hurts = "Users of that engine see the token's text in a reply that contains it."
    advice = (
        "In a GGUF, give the token the type CONTROL; in a folder, give it the same `special` flag in every file. "
        "Leave it visible if a server needs it to find reasoning or tool calls."
    )
    is_special = True
    right_type = TokenType.CONTROL


class AddedTokenHidden(_WrongVisibility, code="marker-hidden", grade=WARN):
    """An engine hides an added token that is not special."""

    hurts = "Users of that engine lose the token from replies, so tags around reasoning or tool calls can go missing."
    advice = (
        "In a GGUF, give the token the type USER_DEFINED; in a folder, "
        "give it the same `special` flag in every file. A note needs no change."
    )
    is_special = False
    right_type = TokenType.USER_DEFINED


def flag_fault(release: Release, flag: str) -> AddedTokenFlag:
    """Blame a flag, such as lstrip, for all the added tokens that have it."""
    flagged = [token for token in release.vocabulary.added_tokens.values() if flag in token.flags]
    return AddedTokenFlag(
        place=release.vocabulary.place,
        flag=flag,
        tokens=Sample.of(token.text for token in flagged),
        clearing_edits=tuple(release.source.settings.flag_edits(flagged, flag, False)),
    )


def added_token_flags(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try clearing each flag that an added token in the text has."""
    if not reference_json(comparison):
        return
    release = comparison.reference.release
    in_release = {flag for token in release.vocabulary.added_tokens.values() for flag in token.flags}
    suspects = {flag for token in release.vocabulary.added_tokens_in(difference.text) for flag in token.flags}
    suspects.add("normalized")  # such a token also matches text that is not spelled like it
    for flag in FLAGS:
        if flag in in_release & suspects:
            yield edited_everywhere(comparison, flag_fault(release, flag))


def other_lists(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try making the config files that the engine reads list the same added tokens as the vocabulary."""
    release = comparison.backend.release
    if release.folder and reads_json(comparison.backend):
        for fault in (*added_token_conflicts(release), *roles_outside_vocabulary(release)):
            if fault.fix.edits:
                yield Explanation(replace(fault, grade=FAIL))


def converted_from_other_lists(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Look for an added token that the GGUF's converter took from a config file, and that the reference lacks."""
    release = comparison.model.release
    if not release.folder or not header_of(comparison.backend):
        return
    extra_ids = [token_id for token_id in difference.actual if token_id not in release.vocabulary.tokens]
    for text in comparison.backend.pieces(extra_ids):
        if text and text in added_token_names(release.folder):
            for fault in config_conflicts(release.folder, release.vocabulary):
                manual_fix = Fix(fault.fix.text)  # an edit of the folder would not change the GGUF
                yield Explanation(fault.with_fix(manual_fix), rewrite=methodcaller("replace", text, ""))


def renumbered(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Look for added tokens with other ids than tokenizer.json lists.

    Some engines take the listed ids, while the reference counts on from the end of the vocabulary.
    """
    if not reference_json(comparison):
        return
    vocabulary = comparison.reference.release.vocabulary
    pieces = comparison.reference.pieces(list(vocabulary.added_by_id))
    wrong = [
        token
        for token, piece in zip(vocabulary.added_by_id.values(), pieces, strict=True)
        if piece != token.text and "normalized" not in token.flags
    ]
    if wrong:
        fault = AddedTokensRenumbered(
            place=vocabulary.place, count=len(wrong), text=wrong[0].text, listed_id=wrong[0].id
        )
        pattern = re.compile("|".join(re.escape(token.text) for token in wrong))
        yield Explanation(fault, excuse=lambda other: bool(pattern.search(f"{other.text} {other.actual}")))


def default_role(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Look for an ordinary token that the engine treats as special, since its id is the default for a role."""
    backend = comparison.backend
    release = backend.release
    if not isinstance(backend.format, FolderFormat):
        return
    for role, token_id in backend.description.get("roles", {}).items():
        is_word = token_id in difference.actual and token_id not in release.vocabulary.added_by_id
        if is_word and role not in release.roles:
            place = backend.format.settings.setting(TOKENIZER_CONFIG, f"{role}_token").place
            token = release.vocabulary.token(token_id)
            yield Explanation(DefaultRoleSplitsText(place=place, engine=comparison.engine, role=role, token=token))


def not_added(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try adding to tokenizer.json the tokens that other files call special, and that it has as ordinary ones."""
    tokenizer = reference_json(comparison)
    if not tokenizer:
        return
    vocabulary = comparison.reference.release.vocabulary
    named = dict.fromkeys(text for files in comparison.model.release.originals() for text in files.added_token_names())
    missing = [text for text in named if text in vocabulary.ids and text not in vocabulary.added_tokens]
    if any(text in difference.text for text in missing):
        no_flags = dict.fromkeys(FLAGS, False)
        records = [{"id": vocabulary.ids[text], "content": text, "special": True, **no_flags} for text in missing]
        fault = SpecialTokenNotAdded(
            place=Place(vocabulary.file, ("added_tokens",)),
            engine=comparison.engine,
            source=comparison.source,
            tokens=Sample.of(missing),
            completed_list=tokenizer.get("added_tokens", []) + records,
        )
        yield edited_everywhere(comparison, fault)


def visibility_faults(model: Model, backend: Backend, misjudged: list[AddedToken]) -> Iterator[Fault]:
    """Explain the added tokens that one side hides and the other shows when special tokens are skipped."""
    header = header_of(backend)
    if header and any(header.token_type(token.id) not in gguf.ADDED_TYPES for token in misjudged):
        yield from (fault for fault in copy_faults(backend) if isinstance(fault, TokenTypesDiffer))
        misjudged = [token for token in misjudged if header.token_type(token.id) in gguf.ADDED_TYPES]
    stop_tokens = {model.vocabulary.tokens.get(token_id) for token_id in backend.description.get("stops", [])}
    harmful_if_hidden = tokens_in_templates(model) - stop_tokens  # a stop token is never printed anyway
    # A server needs to see the tokens around reasoning and tool calls, so only those around turns must stay hidden.
    harmful_if_shown = framing_tokens(model)
    groups: dict[tuple[bool, bool], list[AddedToken]] = defaultdict(list)
    for token in misjudged:
        is_harmful = token.text in (harmful_if_shown if token.special else harmful_if_hidden)
        groups[token.special, is_harmful].append(token)
    file = backend.release.vocabulary.file
    for (is_special, is_harmful), tokens in sorted(groups.items()):
        fault_class = SpecialTokenShown if is_special else AddedTokenHidden
        mistyped = [token.id for token in tokens if header and header.token_type(token.id) != fault_class.right_type]
        yield fault_class(
            place=header.place(gguf.TOKEN_TYPES) if header and mistyped else Place(file),
            grade=WARN if is_harmful else NOTE,
            engine=backend.kind.title,
            source=file,
            tokens=Sample.of(token.text for token in tokens),
            is_harmful=is_harmful,
            mistyped_ids=tuple(mistyped),
        )
