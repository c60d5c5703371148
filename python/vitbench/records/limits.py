"""The limits of the exact standard, in units of each value's noise. docs/method.md gives the reasons.

Generated scripts hold the source of this file, so it stands on Python alone.
"""

NOISE_RUNS = 8
"""How many more times eager answers each probe, to measure the noise."""
RMS_LIMIT = 2.5
ONE_VALUE_LIMIT = 8.0


def rms_limit(values: int) -> float:
    """For one image's part of an output. The fewer its values, the more their RMS scatters."""
    return float(RMS_LIMIT + (ONE_VALUE_LIMIT - RMS_LIMIT) / max(1, values) ** 0.5)


def worst_limit(values: int) -> float:
    """For its worst value. The noise is itself an estimate, so the worst of many grows as this root of their number."""
    return float(ONE_VALUE_LIMIT * max(1, values) ** (1 / (NOISE_RUNS + 1)))


def share_of_limit(rms: float, worst: float, mismatches: int, values: int) -> float:
    """Above 1, an output is wrong. `values` is how many an image has in it."""
    return float("inf") if mismatches else max(rms / rms_limit(values), worst / worst_limit(values))
