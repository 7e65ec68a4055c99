"""The rules of suites/test_parity.py."""
