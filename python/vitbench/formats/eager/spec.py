"""Eager has no file and no routes."""

from vitbench.formats.description import Format

FORMAT = Format("eager", by_default=True, calls_at_a_shape=2)
