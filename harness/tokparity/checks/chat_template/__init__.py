"""The rules of suites/test_chat_template.py."""
