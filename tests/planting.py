"""Cases that each change one thing in a healthy release. A module's cases share one run, since engines start slowly."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from releases import byte_level
from running import check, write_models


@dataclass
class Case:
    change: Callable
    base: Callable
    alarms: dict = field(default_factory=dict)
    where: str = ""
    says: tuple = ()
    proved: bool = False

    @property
    def name(self):
        return self.change.__name__

    def write(self, folder):
        release = self.base()
        self.change(release)
        return release.write(folder / self.name)

    def verify(self, run):
        """Exactly these alarms; the first shows in the cell `where`, and its words hold all of `says`."""
        cells = run.cells(self.name)
        assert [cell for cell in cells if cell["status"] == "error"] == []
        assert run.alarms(self.name) == self.alarms, run.findings(self.name)
        if not self.alarms:
            assert any(cell["status"] == "pass" for cell in cells)
            return
        code = next(iter(self.alarms))
        cell = run.cell(self.name, *self.where.split())
        (finding,) = [finding for finding in cell["findings"] if finding["code"] == code]
        assert cell["status"] in ("warn", "fail")
        for words in self.says:
            assert words in " ".join(finding[key] for key in ("summary", "cause", "fix"))
        assert finding["proved"] or not self.proved


class Cases(list):
    def fault(self, alarms, where, *says, base=byte_level, proved=False):
        def register(change):
            self.append(Case(change, base, alarms, where, says, proved))

        return register

    def healthy(self, base=byte_level):
        return lambda change: self.append(Case(change, base))

    def each(self):
        return pytest.mark.parametrize("case", self, ids=lambda case: case.name)

    def run(self, folder, *arguments, **variables):
        write_models(folder, [case.write(folder) for case in self])
        run = check(folder, *arguments, **variables)
        assert run.report, run.err
        return run
