"""The fault for an `assert` that fails in a check that a user has written."""

import traceback
from pathlib import Path

from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.results import Place
from tokparity.core.storage import PACKAGE
from tokparity.core.text import one_line, quote


class AssertionFailed(Fault, code="assertion-failed", grade=FAIL):
    """An `assert` in a check of your own does not hold."""

    hurts = "Whoever relies on the rule that your check states."
    advice = "Correct the release, or the check if the change is meant. To give it a grade and words, add a Finding."

    check: str
    statement: str
    message: str

    def summary(self) -> str:
        return f"your check {self.check} fails: {self.message or self.statement}"

    def cause(self) -> str:
        return f"{self.place} has {quote(self.statement)}"

    def proposed_fix(self) -> Fix:
        return Fix("correct the release, or the check if the change is meant")

    def values(self) -> dict[str, object]:
        return {"statement": self.statement}


def failed_assertion(error: BaseException, file: Path, check: str) -> Fault | None:
    """Make a fault of an assertion in the user's file. Returns None if tokparity's own code raised the error."""
    frames = traceback.extract_tb(error.__traceback__)
    in_file = [frame for frame in frames if Path(frame.filename) == file]
    if not in_file or Path(frames[-1].filename).is_relative_to(PACKAGE):
        return None
    frame = in_file[-1]
    return AssertionFailed(
        place=Place(file.name, (frame.name,)),  # without the line number, which moves with every edit
        check=check,
        statement=frame.line or "",
        message=one_line(str(error).partition("\n +  ")[0]),  # pytest goes on with the repr of each fixture
    )
