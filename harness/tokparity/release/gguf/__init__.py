"""Reading and writing a GGUF's header, and comparing it with the folder that it was made from."""
