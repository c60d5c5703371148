"""Summarises a case's timing for the result."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from vitbench.core.speed import ratios as speed
from vitbench.core.speed.ratios import Speed
from vitbench.records.evidence import Group
from vitbench.records.launch import Comparison, Observation, Round
from vitbench.records.result import AtShape, Latency, LaunchTiming

MOST_SAMPLES = 200


def latency_of(
    key: str,
    eager_key: str | None,
    rounds: Sequence[Round],
    measured: Speed | None,
    images: int,
    flops: int | None = None,
    from_ratio_us: float | None = None,
) -> Latency | None:
    """Summarises the timed launches of a case. `from_ratio_us` replaces their median if it is given."""
    timed = [
        (
            group[key],
            speed.log_ratio(group[key], group[eager_key], rnd.grouping) if eager_key and eager_key in group else None,
        )
        for rnd in rounds
        for group in rnd.groups
        if key in group and _is_timed(group[key])
    ]
    if not timed:
        return None
    launches = [launch for launch, _ in timed]
    replayed = all(launch.replays for launch in launches)
    samples = [speed.pooled(launch.replays if replayed else launch.turns) for launch in launches]
    medians_us, ordered = [statistics.median(times) for times in samples], sorted(speed.pooled(samples))
    median_us, interval = from_ratio_us or statistics.median(medians_us), measured.interval if measured else None
    graphs = launches if replayed else []
    return Latency(
        median_us=_rounded(median_us),
        speedup=1.0 if key == eager_key else _rounded(math.exp(-measured.log_ratio)) if measured else None,
        launches=tuple(_timing(launch, times, ratio) for (launch, ratio), times in zip(timed, samples, strict=True)),
        speedup_interval=(_rounded(math.exp(-interval[1])), _rounded(math.exp(-interval[0]))) if interval else None,
        least_speedup=_rounded(math.exp(-measured.limit)) if measured else None,
        spread_percent=_rounded(100 * statistics.stdev(medians_us) / median_us) if len(medians_us) > 1 else None,
        images_per_second=_rounded(images * 1e6 / median_us),
        samples=len(ordered),
        p90_us=_rounded(ordered[math.ceil(0.9 * len(ordered)) - 1]),
        p99_us=_rounded(ordered[math.ceil(0.99 * len(ordered)) - 1]),
        enqueue_us=typical(typical(launch.enqueue_us) for launch in launches),
        device_us=typical(typical(launch.device_us) for launch in launches),
        tflops_per_second=_rounded(flops / median_us / 1e6) if flops else None,
        joules_per_image=typical(_joules_per_image(launch, images) for launch in launches),
        plain_median_us=typical(typical(speed.pooled(launch.turns)) for launch in graphs),
        graph_gain=typical(math.exp(speed.paired_log_ratio(launch.turns, launch.replays)) for launch in graphs),
    )


def latency_from_ratio_us(group: Group, key: str, speeds: Mapping[Comparison, Speed]) -> float | None:
    """Returns a case's latency as its baseline's times their measured ratio, so that latencies and ratio agree.

    The baseline is eager or, under a later release, the same case under the first. Without one, the median is used.
    """
    launches = _timed(group.rounds, key)
    for comparison in (pair for pair in group.comparisons if pair.key == key and pair in speeds and not pair.shape):
        alike = len({bool(launch.replays) for launch in [*launches, *_timed(group.rounds, comparison.baseline)]}) == 1
        if alike and (baseline_us := latency_from_ratio_us(group, comparison.baseline, speeds)) is not None:
            return baseline_us * math.exp(speeds[comparison].log_ratio)
    replayed = all(launch.replays for launch in launches)
    return typical(typical(speed.pooled(launch.replays if replayed else launch.turns)) for launch in launches)


def at_largest_shape(rounds: Sequence[Round], comparison: Comparison, measured: Speed | None) -> AtShape | None:
    if comparison.shape is None or not (pairs := list(speed.launch_pairs(rounds, comparison))):
        return None
    launch, eager, _ = pairs[0]
    return AtShape(
        comparison.shape,
        typical(speed.pooled(launch.turns)),
        _rounded(math.exp(-measured.log_ratio)) if measured else None,
        launch.call_bytes,
        eager.call_bytes,
        tuple(_rounded(math.exp(-ratio)) for ratio in speed.log_ratios(rounds, comparison)) if measured else (),
    )


def _timed(rounds: Sequence[Round], key: str) -> list[Observation]:
    launches = (together[key] for rnd in rounds for together in rnd.groups if key in together)
    return [launch for launch in launches if _is_timed(launch)]


def _is_timed(launch: Observation) -> bool:
    return launch.failure is None and bool(launch.turns) and not launch.is_too_busy


def typical(values: Iterable[float | None]) -> float | None:
    """Returns the median of the values that are not None, or None if there are none."""
    known = [value for value in values if value is not None]
    return _rounded(statistics.median(known)) if known else None


def _timing(launch: Observation, samples: Sequence[float], log_ratio: float | None) -> LaunchTiming:
    speedup = None if log_ratio is None else _rounded(math.exp(-log_ratio))
    return LaunchTiming(
        _subsampled(samples),
        speedup,
        launch.gpu_before,
        launch.gpu_after,
        launch.retaken_turns,
        launch.disturbed_turns,
        launch.peak_device_bytes or launch.peak_host_bytes,
    )


def _joules_per_image(launch: Observation, images: int) -> float | None:
    power_w, call_us = launch.sustained_power_w, launch.sustained_call_us
    return None if power_w is None or call_us is None else power_w * call_us / 1e6 / images


def _subsampled(samples: Sequence[float]) -> tuple[float, ...]:
    count = min(len(samples), MOST_SAMPLES)
    return tuple(_rounded(samples[index * len(samples) // count]) for index in range(count))


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
