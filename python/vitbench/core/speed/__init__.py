"""Judges timing samples: speedups, their intervals, and whether a case is slow."""
