"""A release against an earlier one, whose ids it must keep."""
