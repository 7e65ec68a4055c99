"""Reading and writing a GGUF's header, and converting between its metadata and a tokenizer.json."""
