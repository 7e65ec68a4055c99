"""`python -m tokparity.cli.needs MODEL GGUF` prints the extras that a check needs for its GGUFs.

The GitHub action asks this before it installs them. An empty argument is one that was not given.
"""

import sys
from contextlib import suppress

from tokparity.config.plan import Plan
from tokparity.config.selection import chosen_manifest
from tokparity.core.errors import TokparityError
from tokparity.core.results import CONVERT


def extras_for_ggufs(model: str, gguf: str) -> list[str]:
    manifest = chosen_manifest(model or None, None, gguf=(gguf,) if gguf else (), revision=None)
    rows = [row for row in Plan(manifest=manifest).rows if any(column.name == "gguf" for column in row.columns)]
    sources = [row.gguf for row in rows if row.gguf]
    if not sources:
        return []
    return ["llama-cpp", "torch"] if CONVERT in sources else ["llama-cpp"]


if __name__ == "__main__":
    with suppress(TokparityError):  # the check itself reports it
        print(",".join(extras_for_ggufs(*sys.argv[1:])))
