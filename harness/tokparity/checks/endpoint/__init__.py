"""The rules of suites/test_endpoint.py."""
