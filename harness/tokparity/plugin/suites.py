"""Adds tokparity's suites to another project's pytest run: `pytest_plugins = ["tokparity.plugin.suites"]`.

The suites run whenever the file with that line is collected. The options of this plugin all start with --tokparity-,
so that none can clash with the project's own.
"""

from tokparity.plugin import pytest_plugins

__all__ = ["pytest_plugins"]
