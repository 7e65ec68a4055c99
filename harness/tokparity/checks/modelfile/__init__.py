"""The rules of suites/test_modelfile.py."""
