"""The engines that `make engines` installs."""

import os
import sys

import pytest

from tokparity.backends.registry import Column, kinds

_FOR_LINUX = ("vllm", "sglang")


def require(name):
    """Skips the test where the engine is absent, and fails it in CI, which installs them all."""
    if Column(name, kinds()[name]).version is None:
        is_expected = os.environ.get("CI") and (name not in _FOR_LINUX or sys.platform == "linux")
        (pytest.fail if is_expected else pytest.skip)(f"{name} is not installed: run `make engines`")
