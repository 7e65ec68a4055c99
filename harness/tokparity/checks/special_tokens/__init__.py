"""The rules of suites/test_special_tokens.py."""
