"""Keeps a launch under load, a stretch at a time. cpp/core/serving.cpp is the other end."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import msgspec

from vitbench.records.launch import Check, Observation, Output, Stage
from vitbench.records.serving import Served, Stretch

# A just-in-time compiler runs its optimised code by the third call.
WARM_UP_CALLS = 3
_LEAST_STRETCHES, _FIRST_STRETCH_SECONDS, _LONGEST_STRETCH_SECONDS = 24, 0.02, 1.0
_MOST_RISE_BYTES = 32 << 20
_MOST_SECONDS_ADDED_TO_A_SOAK = 5.0


class Stretcher(Protocol):
    def ask(self, request: str, until: Callable[[Mapping[str, Any]], bool]) -> Mapping[str, Any] | None: ...
    def finish(self) -> Observation: ...


@dataclass(frozen=True)
class Soak:
    has_enough_calls: Callable[[Sequence[Stretch]], bool]
    """While this is false, the load may go on for a few more seconds."""
    looks_like_a_leak: Callable[[Sequence[Stretch]], bool]
    """If this is true at the end, the load runs for as long again, so that a cache has time to fill."""


@dataclass(frozen=True)
class Load:
    callers: int
    seconds: float
    is_wrong: Callable[[Check], bool]
    least_calls: int = 0
    spare_seconds: float = 0
    """How long the load may go on past `seconds` to reach `least_calls`."""
    soak: Soak | None = None


def serve(launch: Stretcher, load: Load, most_growth_bytes: int) -> Served:
    """Keeps the launch under load in short stretches, and returns its latencies, memory readings and faults."""
    tally, stretches, latencies = _Tally(load), list[Stretch](), Counter[float]()
    longest_seconds = min(_LONGEST_STRETCH_SECONDS, load.seconds / (_LEAST_STRETCHES if load.soak else 1))

    def take(least_calls: int, seconds: float) -> Mapping[str, Any] | None:
        return launch.ask(f"{least_calls} {seconds * 1e6:.0f}", until=tally.add)

    def run_for(seconds: float, is_done: Callable[[], bool] = lambda: False) -> bool:
        """Runs stretches until the time is up or `is_done`. Returns False on a failure or full memory."""
        while seconds > 0 and not is_done():
            length = _next_seconds(stretches, most_growth_bytes / _LEAST_STRETCHES)
            if (line := take(1, min(length, longest_seconds, seconds))) is None:
                return False
            latencies.update(dict(line["latencies"]))
            stretches.append(msgspec.convert({**line, "calls": _calls_in(line)}, Stretch))
            seconds -= line["wall_us"] / 1e6
            if (stretches[-1].resident_bytes or 0) - (stretches[0].resident_bytes or 0) > most_growth_bytes:
                tally.served = replace(tally.served, filled_memory=True)
                return False
        return True

    lasted = take(WARM_UP_CALLS, 0) is not None and run_for(load.seconds)
    lasted = lasted and run_for(load.spare_seconds, lambda: tally.served.calls >= load.least_calls)
    if lasted and (soak := load.soak):
        lasted = run_for(_MOST_SECONDS_ADDED_TO_A_SOAK, lambda: soak.has_enough_calls(stretches))
        if lasted and soak.looks_like_a_leak(stretches):
            run_for(sum(stretch.wall_us for stretch in stretches) / 1e6)
    take(0, 0)  # The callers hand in the answers that they still hold.
    return replace(tally.served, stretches=tuple(stretches), latencies=latencies, failure=launch.finish().failure)


def _next_seconds(stretches: Sequence[Stretch], most_rise_bytes: float) -> float:
    """Returns the next stretch's length. It stays short while memory rises fast, so a large leak is read often."""
    if len(stretches) < 2:
        return _FIRST_STRETCH_SECONDS
    before, last = stretches[-2:]
    rises = (
        (last.resident_bytes or 0) - (before.resident_bytes or 0),
        (last.device_bytes or 0) - (before.device_bytes or 0),
    )
    return last.wall_us / 1e6 * min(2.0, min(most_rise_bytes, _MOST_RISE_BYTES) / max(1, *rises))


def _calls_in(stretch: Mapping[str, Any]) -> int:
    return sum(calls for _, calls in stretch["latencies"])


class _Tally:
    def __init__(self, load: Load) -> None:
        self.served, self._is_wrong = Served(load.callers), load.is_wrong
        self._latest_is_wrong: dict[tuple[int, int], bool] = {}

    def add(self, line: Mapping[str, Any]) -> bool:
        """Counts one event, and returns True if it ends a stretch."""
        served = self.served
        match line["event"]:
            case "answers":
                self._add_answers(line)
            case "overwritten":
                self.served = replace(served, overwritten_calls=served.overwritten_calls + line["calls"])
            case "stretch":
                calls = served.calls + _calls_in(line)
                until_fault = served.calls_until_fault or (calls if served.is_faulty else None)
                self.served = replace(served, calls=calls, calls_until_fault=until_fault)
                return True
        return False

    def _add_answers(self, line: Mapping[str, Any]) -> None:
        """Counts wrong answers. A line without outputs repeats, bit for bit, the caller's last answer to that probe."""
        series = line["caller"], line["probe"]
        if "outputs" in line:
            check = Check(Stage.UNDER_LOAD, line["probe"], msgspec.convert(line["outputs"], tuple[Output, ...]))
            self._latest_is_wrong[series] = self._is_wrong(check)
            if self._latest_is_wrong[series] and self.served.first_wrong is None:
                self.served = replace(self.served, first_wrong=check)
        if self._latest_is_wrong[series]:
            self.served = replace(self.served, wrong_calls=self.served.wrong_calls + line["calls"])
