"""Flags in, and an exit code out."""
