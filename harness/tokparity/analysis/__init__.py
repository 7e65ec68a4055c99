"""Comparing, shrinking, grading and diagnosing: everything between a check and its findings."""
