"""The rules of suites/test_reply.py."""
