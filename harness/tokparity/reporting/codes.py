"""The meaning and the usual fix of each finding code."""

from __future__ import annotations

import tomllib
from pathlib import Path


def catalogue() -> dict[str, dict[str, dict[str, str]]]:
    """By subject, then by code."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
