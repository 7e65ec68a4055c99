"""The rules of suites/test_requests.py."""
