"""Readers that take the files of a model and return values. They run no engine, and judge nothing."""
