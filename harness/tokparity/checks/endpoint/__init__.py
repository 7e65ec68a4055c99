"""Whether the running server that --endpoint names serves this release."""
