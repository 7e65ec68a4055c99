"""Causes in an added token's flags or type, which not every engine follows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from operator import methodcaller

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
from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Edit, Place
from tokparity.core.text import quote
from tokparity.facts.model import Model
from tokparity.facts.turns import framing_tokens, tokens_in_templates
from tokparity.release.formats import FolderFormat
from tokparity.release.gguf import header as gguf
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
_VISIBILITY = {
    "summary": "replies in {engine} {'show' if special else 'lose'} {tokens|quoted} when special tokens are skipped",
    "cause": "{engine} decides for itself whether {tokens|quoted} is special, "
    "though it has special: {special|json} in {place}",
    "fix": "give it the same `special` flag in tokenizer.json and tokenizer_config.json",
    "values": "engine tokens special",
}
_LEAVE_IT = "none is needed: no reader sees it, or a server needs it to find reasoning or a tool call"
_TYPED = {
    "case": "gguf",
    "blame": "conversion",
    "cause": "{place} is not {meant} for {tokens|quoted}, though it has special: {special|json} in {source}",
    "fix": "set its {place.field} to {number} ({meant})",
    "values": "meant tokens special source",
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
            risk="the model may have been trained this way",
        )

    def values(self) -> dict[str, object]:
        return {"flag": self.flag, "tokens": self.tokens}


NOT_ADDED = Code(
    "marker-not-added",
    FAIL,
    "model",
    "A special token of tokenizer_config.json is not among the added tokens of tokenizer.json.",
).says(
    summary="engines disagree on {tokens|quoted}: one id in {engine}, and split into pieces by {source}",
    cause="{place} lacks {tokens|quoted}, which tokenizer_config.json lists",
    fix="list them in {place} too, at the ids that they have",
    values="tokens",
    hurts="Users of engines that read tokenizer.json alone: the model is given the token's letters, not the token.",
    advice="List the token under added_tokens in tokenizer.json, at the id that it has. " + effects.FIX_FOLDER,
)
DEFAULT_ROLE = Code(
    "default-role-splits-text",
    FAIL,
    "engine",
    "No file names a BOS, EOS or other special token, and the engine's default id for it is a word.",
).says(
    summary="prompts get other ids in {engine}: it takes the ordinary token {token} as {role|upper}, "
    "and splits text at it",
    cause="{place} is absent, so {engine} takes its default id",
    values="engine token",
    hurts=effects.WORSE_ANSWERS,
    advice="Name the right token in tokenizer_config.json, or set the key to null if the model has none.",
)
SHOWN = Code("marker-shown", WARN, "engine", "An engine prints a special token that it should skip.").says(
    hurts="Users of that engine see the token's text in a reply that contains it.",
    advice="In a GGUF, give the token the type CONTROL; in a folder, give it the same `special` flag in every file. "
    "Leave it visible if a server needs it to find reasoning or tool calls.",
    **_VISIBILITY,
)
HIDDEN = Code("marker-hidden", WARN, "engine", "An engine hides an added token that is not special.").says(
    hurts="Users of that engine lose the token from replies, so tags around reasoning or tool calls can go missing.",
    advice="In a GGUF, give the token the type USER_DEFINED; in a folder, "
    "give it the same `special` flag in every file. A note needs no change.",
    **_VISIBILITY,
)


def flag_fault(release: Release, flag: str) -> AddedTokenFlag:
    """Blame a flag, such as lstrip, for all the added tokens that have it."""
    flagged = [token for token in release.vocabulary.added_tokens.values() if flag in token.flags]
    return AddedTokenFlag(
        place=Place(release.vocabulary.file),
        flag=flag,
        tokens=Sample.of(token.text for token in flagged),
        clearing_edits=tuple(release.source.settings.flag_edits(flagged, flag, False)),
    )


def added_token_flags(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if not reference_json(comparison):
        return
    release = comparison.reference.release
    present = {flag for marker in release.vocabulary.added_tokens.values() for flag in marker.flags}
    # A normalized marker also matches text that is not spelled like it.
    here = {flag for marker in release.vocabulary.added_tokens_in(difference.text) for flag in marker.flags} | {
        "normalized"
    }
    yield from (edited_everywhere(comparison, flag_fault(release, flag)) for flag in FLAGS if flag in present & here)


def other_lists(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    release = comparison.backend.release
    if release.folder and reads_json(comparison.backend):
        faults = (*added_token_conflicts(release), *roles_outside_vocabulary(release))
        yield from (Explanation(finding.but(status=FAIL)) for finding in faults if finding.edits)


def converted_from_other_lists(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """A converter takes added tokens from the config files too, so it may have some that the reference lacks."""
    release, backend = comparison.model.release, comparison.backend
    foreign = [at for at in difference.actual if at not in release.vocabulary.tokens] if header_of(backend) else []
    for text in filter(None, backend.pieces(foreign)):
        if release.folder and text in added_token_names(release.folder):
            for finding in config_conflicts(release.folder, release.vocabulary):
                yield Explanation(finding.but(edits=()), rewrite=methodcaller("replace", text, ""))


def renumbered(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Some engines take the ids that the file lists, and the reference counts on from the vocabulary."""
    if not reference_json(comparison):
        return
    vocabulary = comparison.reference.release.vocabulary
    pieces = zip(
        vocabulary.added_by_id.values(), comparison.reference.pieces(list(vocabulary.added_by_id)), strict=True
    )
    if wrong := [marker for marker, piece in pieces if piece != marker.text and "normalized" not in marker.flags]:
        finding = AddedTokensRenumbered(
            place=Place(vocabulary.file), count=len(wrong), text=wrong[0].text, listed_id=wrong[0].id
        )
        pattern = re.compile("|".join(re.escape(marker.text) for marker in wrong))
        yield Explanation(finding, excuse=lambda item: bool(pattern.search(f"{item.text} {item.actual}")))


def default_role(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """An engine that has a default id for a role may make a marker of whichever token has that id."""
    backend, release = comparison.backend, comparison.backend.release
    for role, token_id in backend.description.get("roles", {}).items():
        is_word = token_id in difference.actual and token_id not in release.vocabulary.added_by_id
        if is_word and role not in release.roles and isinstance(files := backend.format, FolderFormat):
            place, token = (
                files.settings.setting(TOKENIZER_CONFIG, f"{role}_token").place,
                release.vocabulary.token(token_id),
            )
            yield Explanation(comparison.finding(DEFAULT_ROLE, place, role=role, token=token, to=None))


def not_added(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if not (tokenizer := reference_json(comparison)):
        return
    vocabulary = comparison.reference.release.vocabulary
    names = (name for files in comparison.model.release.originals() for name in files.added_token_names())
    plain = [name for name in dict.fromkeys(names) if name in vocabulary.ids and name not in vocabulary.added_tokens]
    if any(name in difference.text for name in plain):
        place, flags = Place(vocabulary.file, ("added_tokens",)), dict.fromkeys(FLAGS, False)
        records = [{"id": vocabulary.ids[name], "content": name, "special": True, **flags} for name in plain]
        finding = comparison.finding(
            NOT_ADDED, place, tokens=Sample.of(plain), to=tokenizer.get(place.field, []) + records
        )
        yield edited_everywhere(comparison, finding)


def visibility_faults(model: Model, backend: Backend, misjudged: list[AddedToken]) -> Iterator[Fault]:
    """For the markers that one side hides and the other shows when special tokens are skipped."""
    header, file = header_of(backend), backend.release.vocabulary.file
    if header and (untyped := [item for item in misjudged if header.token_type(item.id) not in gguf.ADDED_TYPES]):
        yield from (item for item in copy_faults(backend) if isinstance(item, TokenTypesDiffer))
        misjudged = [marker for marker in misjudged if marker not in untyped]
    stops = {model.vocabulary.tokens.get(token_id) for token_id in backend.description.get("stops", [])}
    in_chats, framing = tokens_in_templates(model) - stops, framing_tokens(model)  # a stop is never printed
    groups: dict[tuple[bool, bool], list[AddedToken]] = defaultdict(list)
    for marker in misjudged:
        # A server finds thoughts and tool calls by their markers, so it must be shown those.
        groups[marker.special, marker.text in (framing if marker.special else in_chats)].append(marker)
    for (special, is_harmful), markers in sorted(groups.items()):
        code, meant = (SHOWN, gguf.TokenType.CONTROL) if special else (HIDDEN, gguf.TokenType.USER_DEFINED)
        words = {"engine": backend.kind.title, "special": special, "tokens": Sample.of(item.text for item in markers)}
        finding = code.at(Place(file), **words)
        if header and (ids := [marker.id for marker in markers if header.token_type(marker.id) != meant]):
            place = header.place(gguf.TOKEN_TYPES)
            finding = code.says(**_TYPED).at(place, meant=meant.name, number=int(meant), source=file, **words)
            finding = finding.but(edits=tuple(place.child(token_id).set_to(int(meant)) for token_id in ids))
        yield finding if is_harmful else finding.but(status=NOTE, fix=_LEAVE_IT, edits=())
