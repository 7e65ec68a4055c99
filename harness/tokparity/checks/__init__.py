"""The rules behind each suite, under the suite's name, with the findings that they raise."""
