"""Finding codes: each is declared once, and raised on a planted fault."""

import re
import runpy
from collections import Counter
from dataclasses import replace

from planting import Cases
from running import ROOT
from tokparity.core.faults import DECLARED, FAIL, WARN, Fault, Sample
from tokparity.core.results import Place, Token
from tokparity.reporting.catalogue import catalogue


def test_no_code_is_declared_twice():
    assert catalogue()
    assert [name for name, count in Counter(fault.code for fault in DECLARED).items() if count > 1] == []


def test_every_code_has_a_planted_case():
    paths = [*ROOT.glob("tests/checks/test_*.py"), ROOT / "tests/backends/test_kinds.py"]
    values = [value for path in paths for value in runpy.run_path(str(path)).values()]
    planted = {next(iter(case.alarms), None) for cases in values if isinstance(cases, Cases) for case in cases}
    # These take --checks, --chats or a command of their own, and have tests of their own.
    others = ["assertion-failed", "mask-absent", "own-chat-empty", "own-chat-null-keys", "own-chat-refused"]
    others += ["own-chat-role-unknown", "own-chat-too-long"]
    in_trainers = set(re.findall(r'"([a-z-]+)": (?:FAIL|WARN)', (ROOT / "tests/api/test_trainer.py").read_text()))
    assert sorted(catalogue().keys() - planted - in_trainers) == others


def test_every_code_explains_itself():
    assert [code for code, fault in catalogue().items() if not (fault.meaning and fault.hurts and fault.advice)] == []


def test_identity_is_code_place_and_values():
    place, token = Place("generation_config.json", ("eos_token_id",)), Token(id=2, text="</s>")

    class Example(Fault, grade=WARN):
        code = "example"
        engine: str
        tokens: Sample

        def values(self):
            return {"tokens": self.tokens}

    fault = Example(place=place, engine="one", tokens=Sample.of([token]))
    assert fault.grade is WARN
    assert replace(fault, engine="another", grade=FAIL).identity == fault.identity
    assert replace(fault, place=place.child(0)).identity != fault.identity
    assert replace(fault, tokens=Sample.of([token, token])).identity != fault.identity


def test_blame_follows_from_the_place_unless_the_class_says_otherwise():
    class OfTheEngine(Fault, blame="engine"):
        pass

    in_a_gguf = Place("model.gguf", converted=True)
    assert [Fault(place=place).blame for place in (Place("config.json"), in_a_gguf)] == ["model", "conversion"]
    assert OfTheEngine(place=in_a_gguf).blame == "engine"


def test_a_long_list_is_shown_by_its_first_items():
    assert str(Sample.of([Token(id=3, text="\n")])) == '3 "\\n"'
    assert str(Sample.of([])) == "nothing"
    assert Sample.of("abcdef").quoted() == '"a", "b", "c", "d" and 2 more'
