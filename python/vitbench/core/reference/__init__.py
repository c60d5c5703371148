"""Builds the reference that files are checked against. It imports torch, and runs only in workers."""
