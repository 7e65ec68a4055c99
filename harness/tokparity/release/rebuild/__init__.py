"""Rebuilding a tokenizer.json from the metadata of a GGUF alone."""
