"""A case's timing as a result holds it, and the findings about it."""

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
    at_pace_us: float | None = None,
) -> Latency | None:
    """`at_pace_us` is its latency as its ratio to another case gives it, and stands in for its own median."""
    timed = [
        (
            group[key],
            speed.log_ratio(group[key], group[eager_key], taken.grouping) if eager_key and eager_key in group else None,
        )
        for taken in rounds
        for group in taken.groups
        if key in group and group[key].failure is None and group[key].turns
    ]
    if not timed:
        return None
    launches = [launch for launch, _ in timed]
    retaken = all(launch.replays for launch in launches)
    samples = [speed.pooled(launch.replays if retaken else launch.turns) for launch in launches]
    medians_us, ordered = [statistics.median(own) for own in samples], sorted(speed.pooled(samples))
    median_us, interval = at_pace_us or statistics.median(medians_us), measured.interval if measured else None
    graphs = launches if retaken else []
    return Latency(
        median_us=_short(median_us),
        speedup=1.0 if key == eager_key else _short(math.exp(-measured.log_ratio)) if measured else None,
        launches=tuple(_timing(launch, own, ratio) for (launch, ratio), own in zip(timed, samples, strict=True)),
        speedup_interval=(_short(math.exp(-interval[1])), _short(math.exp(-interval[0]))) if interval else None,
        least_speedup=_short(math.exp(-measured.limit)) if measured else None,
        spread_percent=_short(100 * statistics.stdev(medians_us) / median_us) if len(medians_us) > 1 else None,
        images_per_second=_short(images * 1e6 / median_us),
        samples=len(ordered),
        p90_us=_short(ordered[math.ceil(0.9 * len(ordered)) - 1]),
        p99_us=_short(ordered[math.ceil(0.99 * len(ordered)) - 1]),
        enqueue_us=typical(typical(launch.enqueue_us) for launch in launches),
        device_us=typical(typical(launch.device_us) for launch in launches),
        tflops_per_second=_short(flops / median_us / 1e6) if flops else None,
        joules_per_image=typical(_joules_per_image(launch, images) for launch in launches),
        plain_median_us=typical(typical(speed.pooled(launch.turns)) for launch in graphs),
        graph_gain=typical(math.exp(speed.turn_against_turn(launch.turns, launch.replays)) for launch in graphs),
    )


def paced_us(group: Group, key: str, speeds: Mapping[Comparison, Speed]) -> float | None:
    """A case's latency at the pace that the machine had for eager, so that the latencies agree with their ratio.

    Under a later release, it is the pace that the machine had for the same case under the first.
    """
    own = _launches(group.rounds, key)
    for comparison in (each for each in group.comparisons if each.key == key and each in speeds):
        alike = len({bool(launch.replays) for launch in [*own, *_launches(group.rounds, comparison.baseline)]}) == 1
        if alike and (baseline_us := paced_us(group, comparison.baseline, speeds)) is not None:
            return baseline_us * math.exp(speeds[comparison].log_ratio)
    replayed = all(launch.replays for launch in own)
    return typical(typical(speed.pooled(launch.replays if replayed else launch.turns)) for launch in own)


def _launches(rounds: Sequence[Round], key: str) -> list[Observation]:
    """Those that were timed."""
    own = (together[key] for taken in rounds for together in taken.groups if key in together)
    return [launch for launch in own if launch.failure is None and launch.turns]


def typical(values: Iterable[float | None]) -> float | None:
    """The median of those that were measured."""
    known = [value for value in values if value is not None]
    return _short(statistics.median(known)) if known else None


def _timing(launch: Observation, samples: Sequence[float], log_ratio: float | None) -> LaunchTiming:
    speedup = None if log_ratio is None else _short(math.exp(-log_ratio))
    return LaunchTiming(
        _thinned(samples),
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
    found = []
    if rounds and rounds[-1].one_process:
        message = (
            "The GPU is in exclusive-process mode, so the launches ran one by one and took no turns. "
            "Whatever the machine's speed did between them is in the speedup, which makes its interval wider: "
            "a slowdown of a few percent may not show."
        )
        remedy = "Give more --rounds, or have the card put in its default mode (`nvidia-smi -c DEFAULT`)."
        found.append(Finding(Kind.SPLIT_ROUND, message, remedy))
    elif (grouping := next((taken.grouping for taken in reversed(rounds)), Grouping.TOGETHER)) is not Grouping.TOGETHER:
        noise = " They took no turns, so the speedup is far noisier." if grouping is Grouping.ALONE else ""
        message = f"The launches did not fit in memory together, and were taken {grouping}.{noise}"
        found.append(Finding(Kind.SPLIT_ROUND, message, "Free some memory, or use a smaller batch."))
    if measured is None:
        message = "Eager could not be timed beside it, so its speed was not judged."
        return [*found, not_checked(Kind.INCONCLUSIVE, "", message, "See eager's finding.")]
    if measured.interval is None:
        message = (
            f"{math.exp(-measured.log_ratio):.2f}× eager. One round gives no interval, so the speed is not judged."
        )
        return [*found, Finding(Kind.INCONCLUSIVE, message, "Give more --rounds.")]
    needed = f"{math.exp(-measured.limit):.3f}× ({'the margin' if min_speedup is None else 'min_speedup'})"
    low, high = (math.exp(-end) for end in reversed(measured.interval))
    told = (
        f"{math.exp(-measured.log_ratio):.3f}× eager's speed ({low:.3f} to {high:.3f}, over {measured.rounds} rounds)"
    )
    if measured.slow:
        remedy = "To accept it, give --margin or a suite's min_speedup."
        found.append(Finding(Kind.SLOWER, f"It runs at {told}, and needs {needed}.", measured.cause or remedy))
    elif not measured.cleared:
        message = f"It runs at {told}, which does not settle whether it reaches {needed}."
        found.append(_unsettled(message, measured, rounds))
    return found


def _unsettled(message: str, measured: Speed, rounds: Sequence[Round]) -> Finding:
    if measured.is_at_its_limit:
        why = f"It lies within {BETWEEN_RUNS:.0%} of its limit, and a ratio moves that much from run to run."
        return Finding(Kind.INCONCLUSIVE, f"{message}\n{why}", "More rounds cannot settle it. Give another --margin.")
    launches = [launch for taken in rounds for together in taken.groups for launch in together.values()]
    share = sum(each.disturbed_turns for each in launches) / max(1, sum(len(each.turns) for each in launches))
    if share < TOO_BUSY_SHARE:
        return Finding(Kind.INCONCLUSIVE, message, "Give more --patience, or use a quieter machine.")
    busy = f"The machine is too busy to settle it: other work or a CPU quota took the core in {share:.0%} of the turns."
    return Finding(Kind.INCONCLUSIVE, f"{message}\n{busy}", "Stop that work, or keep a core free for vitbench.")


def against_first_release(measured: Speed | None, rounds: Sequence[Round]) -> list[Finding]:
    if measured is None or measured.is_settled:
        return []
    taken = f"{measured.ratio.value:.3f}× the first side's time{measured.ratio.interval_text}"
    return [_unsettled(f"It takes {taken}, which does not settle if it is slower.", measured, rounds)]


def _thinned(samples: Sequence[float]) -> tuple[float, ...]:
    count = min(len(samples), MOST_SAMPLES)
    return tuple(_short(samples[index * len(samples) // count]) for index in range(count))


def _short(value: float) -> float:
    return float(f"{value:.6g}")
