"""What a package needs to add a backend. Its engine imports `tokparity.backends.protocol` instead."""

from tokparity.backends.registry import Capability, Kind

__all__ = ["Capability", "Kind"]
