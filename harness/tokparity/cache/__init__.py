"""Keeps results between runs. A stale pass would be the worst bug here, so when in doubt a key covers more."""
