"""The rules of suites/test_uses.py."""
