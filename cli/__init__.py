"""The command line: each command parses, calls a pipeline and prints."""
