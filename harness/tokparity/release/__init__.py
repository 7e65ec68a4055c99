"""What the files of a release say, read with no engine. `formats/` is all that the checks see of them."""
