"""Engines, each in a child process. `protocol`, `worker` and `engines` import nothing else of tokparity."""
