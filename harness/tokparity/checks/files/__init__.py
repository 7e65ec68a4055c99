"""Rules about one kind of file, which need no engine."""
