"""Stored results: reading them, and what changed between them."""
