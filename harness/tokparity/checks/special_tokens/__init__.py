"""The faults that suites/test_special_tokens.py can find, and how each is traced to its place."""
