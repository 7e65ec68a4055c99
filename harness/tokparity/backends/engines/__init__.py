"""One adapter for each engine. These modules run only inside a worker."""
