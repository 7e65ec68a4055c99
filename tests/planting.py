"""Cases that each change one thing in a healthy release. A module's cases share one run."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

import agreement
from releases import byte_level
from running import ROOT, check, write_models
from tokparity.core.results import Finding, Identified
from tokparity.reporting.baseline import cause_of
from tokparity.reporting.legacy import with_values

# What 0.1.0 put in a baseline for each case's fault.
RELEASED = json.loads((ROOT / "tests/stored/0.1.0/planted.json").read_text())
# The files cannot show that the edits of these are right, so `fix` must leave them alone unless it is asked.
UNSAFE = {
    "added-tokens-differ",
    "gguf-name-changes-markers",
    "marker-flag",
    "model-option-differs",
    "role-changed",
    "sentencepiece-normalizer-differs",
    "sentencepiece-pieces-differ",
    "stop-added",
    "stop-removed",
    "token-not-in-vocabulary",
    "whitespace-discarded",
}
_ON_THE_GGUF = ["tokenizers", "gguf", "gguf-native"]


@dataclass
class Case:
    change: Callable
    base: Callable
    alarms: dict = field(default_factory=dict)
    where: str = ""
    says: tuple = ()
    proved: bool = False
    blame: str = "model"

    @property
    def name(self):
        return self.change.__name__

    def write(self, folder):
        release = self.base()
        release.name = self.name
        self.change(release)
        # A fault that is in the GGUF alone cannot show in the engines that read the folder, which are the slow ones.
        if self.where.startswith("gguf ") and release.files == self.base().files:
            release.entry.setdefault("backends", _ON_THE_GGUF)
        return release.write(folder / self.name)

    def finding(self, run):
        code = next(iter(self.alarms))
        found = [item for item in run.findings(self.name, *self.where.split()) if item["code"] == code]
        (found,) = [item for item in found if self.says[0] in item["cause"]] if found[1:] else found
        return found

    def verify(self, run):
        """Exactly these alarms; the first shows in the cell `where`, and its words hold all of `says`."""
        cells = run.cells(self.name)
        assert [cell for cell in cells if cell["status"] == "error"] == []
        loud = {code: status for code, status in self.alarms.items() if status != "note"}
        assert run.alarms(self.name) == loud, [(one["code"], one["cause"]) for one in run.findings(self.name)]
        for found in run.findings(self.name):
            assert found["status"] != "note" or not re.search(r"\bfails?\b", found["summary"])
            assert not re.search(r"\b(MODEL|SOURCE|FOLDER|FILE)\b", found["fix"])
        if not self.alarms:
            assert any(cell["status"] == "pass" for cell in cells)
            return
        finding = self.finding(run)
        assert (finding["status"] == "note") == (finding["code"] not in loud)
        for words in self.says:
            assert words in " ".join(finding[key] for key in ("summary", "cause", "fix"))
        assert finding["proved"] or not self.proved
        assert finding["blame"] == self.blame
        assert {"place", "values"} <= finding.keys()
        assert ("risk" in finding) == (finding["code"] in UNSAFE and bool(finding["edits"]))
        if released := RELEASED.get(self.name):
            today = cause_of(Finding(**finding).but(cause="reworded"))
            assert with_values(Identified(**released), [today]).identity == today.identity


class Cases(list):
    def __init__(self, *arguments, **variables):
        self.arguments, self.variables = arguments, variables

    def fault(self, alarms, where, *says, base=byte_level, proved=False, blame="model"):
        def register(change):
            self.append(Case(change, base, alarms, where, says, proved, blame))
            return change

        return register

    def healthy(self, base=byte_level):
        return lambda change: self.append(Case(change, base))

    def each(self):
        return pytest.mark.parametrize("case", self, ids=lambda case: case.name)

    def write(self, folder):
        write_models(folder, [case.write(folder) for case in self])

    def run(self, folder):
        self.write(folder)
        run = check(folder, *self.arguments, **self.variables)
        assert run.report, run.err
        agreement.verify(run, folder)
        run.folder = folder
        return run
