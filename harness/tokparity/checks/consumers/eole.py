"""Compare the special tokens, stop tokens and vocabulary that the eole toolkit would run with, with the model's."""

from collections.abc import Collection, Iterator
from pathlib import Path

from tokparity.checks.consumers.common import (
    ConfigLacksTurnEnd,
    ConfigMalformed,
    ConfigSpecialTokenDiffers,
    ConfigTokenUnknown,
    StopListFault,
    StopTextUnknown,
    wrong_stop_faults,
)
from tokparity.checks.consumers.eole_files import EoleSetup, EoleToken, read_setup
from tokparity.checks.consumers.settings import stop_ids, suggested_pad
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Place
from tokparity.core.text import as_literal, counted, quote
from tokparity.facts.model import Model
from tokparity.facts.roles import is_used
from tokparity.facts.stops import terminator


class EoleVocabularyShort(Fault, code="consumer-vocabulary-short", grade=FAIL, blame="consumer"):
    """eole's vocabulary lacks added tokens."""

    hurts = "eole's users get worse replies, which may not end."
    advice = "Convert the model for eole again, with tokenizer.json in its folder."

    tokens: Sample

    def summary(self) -> str:
        them = "it" if self.tokens.count == 1 else "them"
        return f"eole cannot read or write {counted(self.tokens.count, 'added token')}: its vocabulary lacks {them}"

    def cause(self) -> str:
        return f"{self.place} lacks {self.tokens.quoted()}"

    def proposed_fix(self) -> Fix:
        return Fix("convert the model again with tokenizer.json in its folder, or add them at their ids")

    def values(self) -> dict[str, object]:
        return {"tokens": self.tokens}


class EoleHasNoPad(Fault, code="consumer-no-pad", grade=WARN, blame="consumer"):
    """eole's pad token is not in the vocabulary."""

    hurts = "Whoever trains or predicts in batches with eole pads with another token than the config says."
    advice = "Set pad_token to the token that the finding suggests, which the vocabulary has."

    setting: EoleToken
    suggested: str

    def summary(self) -> str:
        pad = quote(self.setting.text)
        return f"eole has nothing to pad batches with: its pad token {pad} is not in the vocabulary"

    def cause(self) -> str:
        return f"{self.setting}, which is not a token"

    def proposed_fix(self) -> Fix:
        return Fix(f"set {_assignment(self.place, quote(self.suggested))}, a token that the vocabulary has")

    def values(self) -> dict[str, object]:
        return _setting_values(self.setting)


class EoleTokenDiffers(ConfigSpecialTokenDiffers):
    setting: EoleToken
    expected: str
    expected_at: Place

    def summary(self) -> str:
        return f"eole uses another {self.setting.role.upper()} token than the tokenizer: {quote(self.setting.text)}"

    def cause(self) -> str:
        return f"{self.setting}, and {self.expected_at} is {quote(self.expected)}"

    def proposed_fix(self) -> Fix:
        return Fix(f"set {_assignment(self.place, quote(self.expected))}")

    def values(self) -> dict[str, object]:
        return {"case": "eole", **_setting_values(self.setting), "declared": self.expected_at, "meant": self.expected}


class EoleTokenUnknown(ConfigTokenUnknown, grade=WARN):
    setting: EoleToken

    def summary(self) -> str:
        role = self.setting.role.upper()
        return f"eole has no usable {role} token: {quote(self.setting.text)} is not in the vocabulary"

    def cause(self) -> str:
        return f"{self.setting}, which is not a token"

    def proposed_fix(self) -> Fix:
        return Fix(f"set {_assignment(self.place, quote(''))}")

    def values(self) -> dict[str, object]:
        return {"case": "eole-role", **_setting_values(self.setting)}


class EoleStopUnknown(StopTextUnknown):
    def cause(self) -> str:
        return (
            f"{self.place} has {quote(self.text)}, which is not in the vocabulary, "
            "so eole silently takes its default id"
        )

    def values(self) -> dict[str, object]:
        return {"case": "eole-stop", "text": self.text}


class EoleLacksTurnEnd(ConfigLacksTurnEnd):
    eos: EoleToken
    optional_eos: object
    is_from_hub: bool

    def cause(self) -> str:
        eos = str(self.eos)
        if self.is_from_hub:
            eos = f"{self.place} is a hub id, whose files give eole the EOS {quote(self.eos.text)}"
        return f"{eos}, and optional_eos is {as_literal(self.optional_eos)}, without {self.token}"

    def values(self) -> dict[str, object]:
        case = "eole-hub" if self.is_from_hub else "eole"
        return {"case": case, **_setting_values(self.eos), "optional": self.optional_eos, "token": self.token}


class OptionalEosNotAList(StopListFault, ConfigMalformed):
    def cause(self) -> str:
        return f"{self.place}: this must be a list"

    def values(self) -> dict[str, object]:
        return {"case": "not-a-list"}


class EoleRefusesKey(ConfigMalformed):
    """Training configs and prediction configs each refuse the token keys of the other."""

    key: str

    def cause(self) -> str:
        purpose = "training" if self.key == "optional_eos" else "prediction"
        return f"{self.place}: eole refuses this key in a {purpose} config"

    def proposed_fix(self) -> Fix:
        if self.key == "optional_eos":
            return Fix("move it under inference")
        if self.key == "inference":
            return Fix("move its keys up one level")
        return Fix("remove it: the model's own files name it")

    def values(self) -> dict[str, object]:
        return {"case": "refused-key"}


class HubModelAssumed(Fault, code="consumer-model-assumed", grade=NOTE, blame="consumer"):
    """The config names a hub id, which was not fetched."""

    hurts = "Whoever relies on this check may miss a fault, if that repository has other files."
    advice = "List the config in models.yaml under a model whose `hf:` is that repository."

    hub_id: str

    def summary(self) -> str:
        return f"{self.hub_id} was not fetched, and is assumed to have this model's files"

    def cause(self) -> str:
        return f"{self.place} is a hub id, and not this model's"

    def proposed_fix(self) -> Fix:
        return Fix(f"to check that repository itself, list this config under a model with hf: {self.hub_id}")

    def values(self) -> dict[str, object]:
        return {"name": self.hub_id}


def _assignment(place: Place, literal: str) -> str:
    return f"{place.field} to {literal} in {place.file}"


def _setting_values(setting: EoleToken) -> dict[str, object]:
    return {"given": setting.is_given, "text": setting.text}


def faults(model: Model, path: Path, section: str | None) -> Iterator[Fault]:
    typing_faults: list[Fault] = []
    setup = read_setup(model, path, section, typing_faults)
    eole_tokens = set(map(str, setup.vocabulary.value)) if setup.vocabulary else model.vocabulary.ids.keys()
    for refused in setup.refused:
        yield EoleRefusesKey(place=refused.place, key=str(refused.key[-1]).lower())
    if setup.hub_id and setup.hub_id.value != model.entry.hf:
        yield HubModelAssumed(place=setup.hub_id.place, hub_id=setup.hub_id.value)
    for role, setting in setup.special_tokens.items():
        if role != "eos":
            yield from _special_token_faults(model, setting, eole_tokens)
    yield from _stop_faults(model, setup, eole_tokens)
    missing = [text for text in model.vocabulary.added_tokens if text not in eole_tokens]
    if setup.vocabulary and missing:
        yield EoleVocabularyShort(place=setup.vocabulary.place, tokens=Sample.of(missing))
    yield from typing_faults


def _special_token_faults(model: Model, setting: EoleToken, eole_tokens: Collection[str]) -> Iterator[Fault]:
    role = setting.role
    declared = model.release.roles.get(role)
    if role == "pad":
        if setting.text not in eole_tokens:
            yield EoleHasNoPad(place=setting.place, setting=setting, suggested=suggested_pad(model))
    elif declared and declared.text and setting.text != declared.text:
        yield EoleTokenDiffers(
            place=setting.place,
            grade=FAIL if role == "bos" and is_used(model, role) else WARN,
            setting=setting,
            expected=declared.text,
            expected_at=declared.place,
        )
    elif setting.stored and setting.text not in eole_tokens:
        yield EoleTokenUnknown(place=setting.place, setting=setting)


def _stop_faults(model: Model, setup: EoleSetup, eole_tokens: Collection[str]) -> Iterator[Fault]:
    """eole stops at its EOS token and at each token of optional_eos."""
    vocabulary = model.vocabulary
    eos, optional_eos = setup.special_tokens["eos"], setup.optional_eos
    right_stops = _right_stops(model, setup)
    if optional_eos.value is not None and not isinstance(optional_eos.value, list):
        yield OptionalEosNotAList(place=optional_eos.place, right_stops=right_stops)
    named = [(eos.text, eos.place)]
    named += [(str(element.value), optional_eos.place) for element in optional_eos.elements()]
    stops = {}
    for text, place in named:
        if text in eole_tokens and text in vocabulary.ids:
            stops[vocabulary.ids[text]] = place
        else:
            yield EoleStopUnknown(place=place, text=text, right_stops=right_stops)
    yield from wrong_stop_faults(model, stops, right_stops)
    if terminator(model) not in stops:
        yield EoleLacksTurnEnd(
            place=eos.place,
            token=vocabulary.token(terminator(model)),
            eos=eos,
            optional_eos=optional_eos.value,
            is_from_hub=setup.hub_id is not None,
            right_stops=right_stops,
        )


def _right_stops(model: Model, setup: EoleSetup) -> Fix:
    """Say what to set eos_token and optional_eos to. They are never side by side, so each is named with its file."""
    stops = [model.vocabulary.tokens[token_id] for token_id in stop_ids(model)]
    declared = model.release.roles.get("eos")
    expected_eos = declared.text if declared and declared.text else stops[0]
    setting = setup.special_tokens["eos"]
    eos = setting.text
    assignments = []
    if eos not in (expected_eos, *stops) and not setup.hub_id:
        eos = expected_eos
        assignments.append(_assignment(setting.place, quote(eos)))
    optional_eos = [text for text in stops if text != eos]
    assignments.append(_assignment(setup.optional_eos_override.place, as_literal(optional_eos)))
    return Fix("set " + ", and ".join(assignments))
