"""Results that need not be worked out again. A stale pass is the worst fault here, so in doubt a key holds more."""
