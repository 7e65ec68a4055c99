"""Changing one field at a time in healthy releases, and comparing tokparity's verdict with what the engines then do."""
