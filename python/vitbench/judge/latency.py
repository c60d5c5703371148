"""A case's timing as a result holds it, and the findings about it."""

import math
import statistics
from collections.abc import Sequence

from vitbench.judge import speed
from vitbench.judge.speed import Speed
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Round, Seating
from vitbench.records.result import Latency, LaunchTiming

MOST_SAMPLES = 200


def latency_of(
    key: str, eager_key: str, rounds: Sequence[Round], measured: Speed | None, images: int
) -> Latency | None:
    launches, medians_us = [], []
    for played in rounds:
        for group in played.groups:
            if key in group and group[key].failure is None and (samples := speed.samples_of(group[key])):
                ratio = speed.log_ratio(group[key], group[eager_key], played.seating) if eager_key in group else None
                launches.append(LaunchTiming(_thinned(samples), None if ratio is None else _short(math.exp(-ratio))))
                medians_us.append(statistics.median(samples))
    if not launches:
        return None
    median_us = statistics.median(medians_us)
    interval = measured.interval if measured else None
    return Latency(
        median_us=_short(median_us),
        speedup=1.0 if key == eager_key else _short(math.exp(-measured.log_ratio)) if measured else None,
        launches=tuple(launches),
        speedup_interval=(_short(math.exp(-interval[1])), _short(math.exp(-interval[0]))) if interval else None,
        least_speedup=_short(math.exp(-measured.limit)) if measured else None,
        spread_percent=_short(100 * statistics.stdev(medians_us) / median_us) if len(medians_us) > 1 else None,
        images_per_second=_short(images * 1e6 / median_us),
    )


def speed_findings(measured: Speed | None, rounds: Sequence[Round], min_speedup: float | None) -> list[Finding]:
    found = []
    if (seating := next((played.seating for played in reversed(rounds)), Seating.TOGETHER)) is not Seating.TOGETHER:
        noise = " They took no turns, so the speedup is far noisier." if seating is Seating.ALONE else ""
        message = f"The launches did not fit in memory together, and were taken {seating}.{noise}"
        found.append(Finding(Kind.SPLIT_ROUND, message, "Free some memory, or use a smaller batch."))
    if measured is None:
        message = "Eager could not be timed beside it, so its speed was not judged."
        return [*found, Finding(Kind.INCONCLUSIVE, message, "See eager's finding.")]
    needed = f"{math.exp(-measured.limit):.3f}× ({'the margin' if min_speedup is None else 'min_speedup'})"
    told = f"{math.exp(-measured.log_ratio):.3f}× eager's speed{interval_text(measured)}"
    if measured.slow:
        remedy = "Ship a faster format, or accept this one with --margin or a suite's min_speedup."
        found.append(Finding(Kind.SLOWER, f"It runs at {told}, and needs {needed}.", remedy))
    elif not measured.cleared:
        message = f"It runs at {told}, which does not settle whether it reaches {needed}."
        found.append(Finding(Kind.INCONCLUSIVE, message, "Give more --rounds, or use a quieter machine."))
    return found


def interval_text(measured: Speed) -> str:
    if measured.interval is None:
        return " in one round"
    low, high = measured.interval
    return f" ({math.exp(-high):.3f} to {math.exp(-low):.3f}, over {measured.rounds} rounds)"


def _thinned(samples: Sequence[float]) -> tuple[float, ...]:
    count = min(len(samples), MOST_SAMPLES)
    return tuple(_short(samples[index * len(samples) // count]) for index in range(count))


def _short(value: float) -> float:
    return float(f"{value:.6g}")
