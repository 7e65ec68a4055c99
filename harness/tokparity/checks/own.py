"""An `assert` that fails in a user's own check."""

import traceback
from pathlib import Path

from tokparity.codes import Code
from tokparity.core.faults import FAIL, Fault
from tokparity.core.results import Place
from tokparity.core.storage import PACKAGE
from tokparity.core.text import one_line

FAILED = Code("assertion-failed", FAIL, "model", "An `assert` in a check of your own does not hold.").says(
    summary="your check {check} fails: {message}",
    cause="{place} has {statement|quoted}",
    fix="correct the release, or the check if the change is meant",
    values="statement",
    hurts="Whoever relies on the rule that your check states.",
    advice="Correct the release, or the check if the change is meant. To give it a grade and words, add a Finding.",
)


def failed_assertion(error: BaseException, file: Path, check: str) -> Fault | None:
    """None if tokparity's own code raised it. The line is left out of the place, since it moves with every edit."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename) == file]
    if not own or Path(frames[-1].filename).is_relative_to(PACKAGE):
        return None
    statement = own[-1].line or ""
    message = one_line(str(error).partition("\n +  ")[0])  # what follows is the repr of each fixture
    return FAILED.at(Place(file.name, (own[-1].name,)), check=check, statement=statement, message=message or statement)
