"""The names that another package needs to add a backend. A worker can import them with the standard library alone."""

from tokparity.backends.kind import Capability, Kind, StopSetting
from tokparity.backends.protocol import Engine, UnsupportedError, lazy
from tokparity.backends.runtimes import Endpoint, Server
from tokparity.backends.web import post

__all__ = ["Capability", "Endpoint", "Engine", "Kind", "Server", "StopSetting", "UnsupportedError", "lazy", "post"]
