"""The table of `diff` and `compare`: each figure before and after, and the difference."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from vitbench.core.presenting import wording
from vitbench.features.compare.differences import ratio_of
from vitbench.records.checklist import CheckOutcome, Topic
from vitbench.records.limits import BETWEEN_RUNS
from vitbench.records.result import CaseResult, Command, LaunchTiming, Ratio, Result

_ANSWERS = {CheckOutcome.PASSED: "the same", CheckOutcome.FAILED: "changed"}


def table(result: Result, cases: Sequence[CaseResult]) -> list[list[str]]:
    """Returns the header and several rows per case, or nothing unless the result is from `diff` or `compare`."""
    older = result.releases[0] if result.command is Command.DIFF else result.before
    if older is None:
        return []
    before, after = ({case.id: case for case in side} for side in (older.cases, result.cases))
    rows = [["", "", "before", "after", "difference", "90% interval"]]
    for case in cases:
        old, new = before.get(case.id), after.get(case.id)
        rows.append(
            [
                wording.name(case),
                "verdict",
                *(wording.verdict(side) if side else "absent" for side in (old, new)),
                "",
                "",
            ]
        )
        outcomes = (item.outcome for item in (new.checks if new else ()) if item.topic == Topic.SAME_ANSWERS)
        rows += [["", "answers", "", "", _ANSWERS.get(outcome, "not compared"), ""] for outcome in outcomes]
        rows += [["", *row] for row in _measurement_rows(old, new, result)] if old and new else []
    return rows


def _measurement_rows(old: CaseResult, new: CaseResult, result: Result) -> Iterator[list[str]]:
    in_turns = result.command is Command.DIFF
    then, now = (
        [statistics.median(launch.wall_us) for launch in _launches(side) if launch.wall_us] for side in (old, new)
    )
    speed = (
        result.releases[-1].ratios.get(new.id) if in_turns else ratio_of(then, now, in_turns=False, shared=BETWEEN_RUNS)
    )
    yield from _row(
        "latency", old.latency and old.latency.median_us, new.latency and new.latency.median_us, wording.duration, speed
    )
    peaks = [_memory_peaks(side) for side in (old, new)]
    memory = ratio_of(peaks[0], peaks[1], in_turns=in_turns)
    medians = [statistics.median_low(side or [0]) for side in peaks]
    yield from _row("memory", medians[0], medians[1], wording.megabytes, memory)
    yield from _row("size", old.artifact_bytes, new.artifact_bytes, wording.megabytes, None)
    if old.accuracy and new.accuracy:
        scores = (f"{side.file:.4g}" if side.metric else f"{side.file:.2%}" for side in (old.accuracy, new.accuracy))
        yield ["accuracy", *scores, f"{100 * (new.accuracy.file - old.accuracy.file):+.2f} points", ""]
    yield from _row("error", old.parity and old.parity.error, new.parity and new.parity.error, wording.error, None)


def _launches(case: CaseResult) -> Sequence[LaunchTiming]:
    return case.latency.launches if case.latency else ()


def _memory_peaks(case: CaseResult) -> list[int]:
    peaks = [launch.peak_bytes for launch in _launches(case) if launch.peak_bytes]
    return peaks or list(filter(None, [case.peak_device_bytes or case.peak_host_bytes]))


def _row(name: str, before: Any, after: Any, to_text: Callable[[Any], str], ratio: Ratio | None) -> Iterator[list[str]]:
    """Yields a row if both values exist. Sizes and errors are the same in every launch, and so have no interval."""
    if before and after:
        interval = " to ".join(map(_percent, ratio.interval)) if ratio and ratio.interval else ""
        yield [name, to_text(before), to_text(after), _percent(ratio.value if ratio else after / before), interval]


def _percent(ratio: float) -> str:
    return f"{round(100 * (ratio - 1), 1) + 0.0:+.1f}%" if ratio < 10 else f"{ratio:.2g}×"
