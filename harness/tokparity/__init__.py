"""Conformance tests for the tokenizer files of language models, across engines."""

# Workers import this package under other interpreters, so it imports nothing.
__version__ = "0.1.0"
