"""The pytest plugin. Load it with `pytest_plugins = ["tokparity.plugin"]`, and write checks with what it exports."""

import pytest

from tokparity.backends.backend import Backend, Capability
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import Findings
from tokparity.core.results import Example, Finding, Status
from tokparity.facts.model import Model
from tokparity.plugin.declaring import check

__all__ = [
    "Backend",
    "Capability",
    "Example",
    "Finding",
    "Findings",
    "InapplicableError",
    "Model",
    "Status",
    "UnavailableError",
    "check",
]

pytest_plugins = ["tokparity.plugin.options", "tokparity.plugin.cells", "tokparity.plugin.controller"]


def pytest_addoption(parser: pytest.Parser) -> None:
    from tokparity.plugin.options import add_options  # pytest warns if a plugin is imported before it loads it

    add_options(parser, "--")
