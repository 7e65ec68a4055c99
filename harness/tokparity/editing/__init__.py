"""Commands that write a new folder."""
