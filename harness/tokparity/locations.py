"""Where tokparity's own files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
# The wheel has the suites inside the package, and a clone beside it.
SUITES = PACKAGE / "suites" if (PACKAGE / "suites").is_dir() else PACKAGE.parent.parent / "suites"
