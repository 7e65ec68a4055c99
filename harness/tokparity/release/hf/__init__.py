"""Reading the files of a Hugging Face folder."""
