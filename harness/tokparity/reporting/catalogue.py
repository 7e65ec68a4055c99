"""Every finding code that tokparity declares."""

import functools
import importlib
import pkgutil

from tokparity import checks, codes


@functools.cache
def catalogue() -> dict[str, codes.Code]:
    for module in pkgutil.walk_packages(checks.__path__, f"{checks.__name__}."):
        importlib.import_module(module.name)
    return {code.name: code for code in sorted(codes.DECLARED, key=lambda code: code.name)}
