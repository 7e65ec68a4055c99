"""Every finding code that tokparity declares."""

import functools
import importlib
import pkgutil

from tokparity import checks
from tokparity.core.faults import DECLARED, Fault


@functools.cache
def catalogue() -> dict[str, type[Fault]]:
    """Import all the checks, and return the class that declares each code, sorted by code."""
    for module in pkgutil.walk_packages(checks.__path__, f"{checks.__name__}."):
        importlib.import_module(module.name)
    return {fault.code: fault for fault in sorted(DECLARED, key=lambda fault: fault.code)}
