"""The pytest plugin. Load it with `pytest_plugins = ["tokparity.plugin"]`, and write checks with what it exports."""

from tokparity.analysis.findings import Findings
from tokparity.analysis.model import Model
from tokparity.backends.backend import Backend
from tokparity.backends.registry import Capability
from tokparity.errors import InapplicableError, UnavailableError
from tokparity.plugin.checks import check
from tokparity.results import Example, Finding, Status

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
