"""The matrix as web pages that need no server, no outside asset and no JavaScript."""
