"""Engines, each outside our process. What a worker imports of this package takes the standard library alone."""
