"""Turns model specs, flags and suites into cases."""
