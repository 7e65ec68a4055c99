"""The rules of suites/test_conversations.py."""
