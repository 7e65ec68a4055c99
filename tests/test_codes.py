"""Finding codes: each is declared once, and raised on a planted fault."""

import runpy
from collections import Counter

import pytest

from planting import Cases
from running import ROOT
from tokparity import codes
from tokparity.codes import FAIL, Code, Place, some
from tokparity.core.results import Token
from tokparity.reporting.catalogue import catalogue

EXAMPLE = Code("example", FAIL, "model", summary="{engine} errs", cause="{place} is {stored|json}", values="stored")
HERE = Place("config.json", ("eos_token_id",))


def test_no_code_is_declared_twice():
    assert catalogue()
    assert [name for name, count in Counter(code.name for code in codes.DECLARED).items() if count > 1] == []


def test_every_code_has_a_planted_case():
    paths = [*ROOT.glob("tests/checks/test_*.py"), ROOT / "tests/backends/test_kinds.py"]
    values = [value for path in paths for value in runpy.run_path(str(path)).values()]
    planted = {next(iter(case.alarms), None) for cases in values if isinstance(cases, Cases) for case in cases}
    # These take --checks and --chats, and have tests of their own.
    others = ["assertion-failed", "own-chat-empty", "own-chat-refused", "own-chat-role-unknown"]
    assert sorted(catalogue().keys() - planted) == others


def test_identity_is_code_place_and_values():
    finding = EXAMPLE.at(HERE, engine="one", stored=0, to=2)
    assert (finding.place.file, finding.place.field, finding.values) == ("config.json", "eos_token_id", {"stored": 0})
    assert (finding.fix, finding.edits[0].value) == ("set eos_token_id to 2 in config.json", 2)
    assert EXAMPLE.says(cause="reworded").at(HERE, engine="another", stored=0, to=3).identity == finding.identity
    for code, place, stored in ((EXAMPLE, HERE, 1), (EXAMPLE, HERE.child(0), 0), (EXAMPLE.says(case="b"), HERE, 0)):
        assert code.at(place, engine="one", stored=stored, to=2).identity != finding.identity


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("{x}", Token(id=3, text="\n"), '3 "\\n"'),
        ("{x}", some([]), "nothing"),
        ("{x|quoted}", some("abcdef"), '"a", "b", "c", "d" and 2 more'),
        ("{x|json}", {"id": 1, "text": None}, '{"id": 1, "text": null}'),
        ("{x}", "{x} <% if %>", "{x} <% if %>"),
    ],
)
def test_how_values_are_shown(template, value, expected):
    assert codes.sentence(template, {"x": value}) == expected
