"""The engines that `make engines` installs."""

import os
import sys

import pytest

from tokparity.backends.registry import Column, kinds


def require(name):
    """Skips the test where the engine is absent, and fails it in CI, which installs them all."""
    if Column(name, kinds()[name]).version is None:
        is_expected = os.environ.get("CI") and (name != "vllm" or sys.platform == "linux")  # its wheels are for Linux
        (pytest.fail if is_expected else pytest.skip)(f"{name} is not installed: run `make engines`")
