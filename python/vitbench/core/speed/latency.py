"""Summarises a case's timing for the result, and builds the findings about it."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from vitbench.core.speed import ratios as speed
from vitbench.core.speed.ratios import Speed
from vitbench.records.evidence import Group
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.records.launch import Comparison, Grouping, Observation, Round
from vitbench.records.limits import BETWEEN_RUNS
from vitbench.records.result import Latency, LaunchTiming

MOST_SAMPLES = 200
TOO_BUSY_SHARE = 0.25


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
        if key in group and group[key].failure is None and group[key].turns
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
    for comparison in (pair for pair in group.comparisons if pair.key == key and pair in speeds):
        alike = len({bool(launch.replays) for launch in [*launches, *_timed(group.rounds, comparison.baseline)]}) == 1
        if alike and (baseline_us := latency_from_ratio_us(group, comparison.baseline, speeds)) is not None:
            return baseline_us * math.exp(speeds[comparison].log_ratio)
    replayed = all(launch.replays for launch in launches)
    return typical(typical(speed.pooled(launch.replays if replayed else launch.turns)) for launch in launches)


def _timed(rounds: Sequence[Round], key: str) -> list[Observation]:
    """Returns the case's launches that were timed and did not fail."""
    launches = (together[key] for rnd in rounds for together in rnd.groups if key in together)
    return [launch for launch in launches if launch.failure is None and launch.turns]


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


def speed_findings(measured: Speed | None, rounds: Sequence[Round], min_speedup: float | None) -> list[Finding]:
    findings = []
    if rounds and rounds[-1].one_process:
        message = (
            "The GPU is in exclusive-process mode, so the launches ran one by one and took no turns. "
            "Whatever the machine's speed did between them is in the speedup, which makes its interval wider: "
            "a slowdown of a few percent may not show."
        )
        remedy = "Give more --rounds, or have the card put in its default mode (`nvidia-smi -c DEFAULT`)."
        findings.append(Finding(Kind.SPLIT_ROUND, message, remedy))
    elif (grouping := next((rnd.grouping for rnd in reversed(rounds)), Grouping.TOGETHER)) is not Grouping.TOGETHER:
        noise = " They took no turns, so the speedup is far noisier." if grouping is Grouping.ALONE else ""
        message = f"The launches did not fit in memory together, and were taken {grouping}.{noise}"
        findings.append(Finding(Kind.SPLIT_ROUND, message, "Free some memory, or use a smaller batch."))
    if measured is None:
        message = "Eager could not be timed beside it, so its speed was not judged."
        return [*findings, not_checked(Kind.INCONCLUSIVE, "", message, "See eager's finding.")]
    if measured.interval is None:
        message = (
            f"{math.exp(-measured.log_ratio):.2f}× eager. One round gives no interval, so the speed is not judged."
        )
        return [*findings, Finding(Kind.INCONCLUSIVE, message, "Give more --rounds.")]
    needed = f"{math.exp(-measured.limit):.3f}× ({'the margin' if min_speedup is None else 'min_speedup'})"
    low, high = (math.exp(-end) for end in reversed(measured.interval))
    speed_text = (
        f"{math.exp(-measured.log_ratio):.3f}× eager's speed ({low:.3f} to {high:.3f}, over {measured.rounds} rounds)"
    )
    if measured.slow:
        remedy = "To accept it, give --margin or a suite's min_speedup."
        findings.append(Finding(Kind.SLOWER, f"It runs at {speed_text}, and needs {needed}.", measured.cause or remedy))
    elif not measured.cleared:
        message = f"It runs at {speed_text}, which does not settle whether it reaches {needed}."
        findings.append(_inconclusive_finding(message, measured, rounds))
    return findings


def _inconclusive_finding(message: str, measured: Speed, rounds: Sequence[Round]) -> Finding:
    if measured.is_at_its_limit:
        why = f"It lies within {BETWEEN_RUNS:.0%} of its limit, and a ratio moves that much from run to run."
        return Finding(Kind.INCONCLUSIVE, f"{message}\n{why}", "More rounds cannot settle it. Give another --margin.")
    launches = [launch for rnd in rounds for together in rnd.groups for launch in together.values()]
    share = sum(launch.disturbed_turns for launch in launches) / max(1, sum(len(launch.turns) for launch in launches))
    if share < TOO_BUSY_SHARE:
        return Finding(Kind.INCONCLUSIVE, message, "Give more --patience, or use a quieter machine.")
    busy = f"The machine is too busy to settle it: other work or a CPU quota took the core in {share:.0%} of the turns."
    return Finding(Kind.INCONCLUSIVE, f"{message}\n{busy}", "Stop that work, or keep a core free for vitbench.")


def against_first_release(measured: Speed | None, rounds: Sequence[Round]) -> list[Finding]:
    """Returns a finding if it is not settled whether the case is slower than on the first side."""
    if measured is None or measured.is_settled:
        return []
    time_text = f"{measured.ratio.value:.3f}× the first side's time{measured.ratio.interval_text}"
    return [_inconclusive_finding(f"It takes {time_text}, which does not settle if it is slower.", measured, rounds)]


def _subsampled(samples: Sequence[float]) -> tuple[float, ...]:
    count = min(len(samples), MOST_SAMPLES)
    return tuple(_rounded(samples[index * len(samples) // count]) for index in range(count))


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
