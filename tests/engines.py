"""The engines that `make engines` installs."""

import os

import pytest

from tokparity.backends.registry import Column, kinds


def require(name):
    """Skips the test where the engine is absent, and fails it in CI, which installs them all."""
    if Column(name, kinds()[name]).version is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed: run `make engines`")
