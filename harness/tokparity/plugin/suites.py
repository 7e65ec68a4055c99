"""`pytest_plugins = ["tokparity.plugin.suites"]`: the built-in suites, whenever the file with that line is collected.

Its options all start with --tokparity-, so that none can clash with a project's own.
"""

from tokparity.plugin import pytest_plugins

__all__ = ["pytest_plugins"]
