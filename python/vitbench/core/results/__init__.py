"""Reads, writes and summarises result files."""
