"""Runs each engine in a worker process, apart from tokparity's own.

A worker may run under another Python, so the modules that it imports use the standard library alone.
"""
