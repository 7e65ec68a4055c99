"""Scripted models: one Llama layer whose weights force a sequence of tokens, over the real vocabulary."""
