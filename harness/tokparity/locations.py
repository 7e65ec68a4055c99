"""Where tokparity's own files are, and those that a user names."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
# The wheel has the suites inside the package, and a clone beside it.
SUITES = PACKAGE / "suites" if (PACKAGE / "suites").is_dir() else PACKAGE.parent.parent / "suites"


def local_path(source: str, base: Path) -> Path:
    # Path.expanduser raises on a name such as "~old" that is no user's.
    return base / os.path.expanduser(source)  # noqa: PTH111
