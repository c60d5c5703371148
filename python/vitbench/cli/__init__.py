"""The command line: each command's module takes the parsed flags and returns an exit code."""
