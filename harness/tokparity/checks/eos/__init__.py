"""The rules of suites/test_eos.py."""
