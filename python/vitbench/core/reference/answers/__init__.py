"""Computes the expected outputs for each probe, and how far rounding moves them."""
