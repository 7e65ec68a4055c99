"""A file for each engine: its Kind, and the adapter that runs in a worker."""
