"""Comparing in bulk, shrinking a difference, and proving its cause."""
