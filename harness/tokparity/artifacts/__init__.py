"""What the files of a release say, read with no engine."""
