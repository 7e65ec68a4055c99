"""Findings, results, errors, text and storage. Nothing here imports the rest of tokparity."""
