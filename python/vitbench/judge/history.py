"""`vitbench history`: what changed over many nights, and when."""

import dataclasses
import datetime
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise

from vitbench.judge import changes, nights
from vitbench.judge.nights import Night, Sighting
from vitbench.judge.steps import NIGHTS_IN_A_ROW, Step, find_steps
from vitbench.records.finding import Kind
from vitbench.records.result import Change, Command, Result, Shift, Track

LEAST_STEP_PERCENT = 3.0
OLD_AFTER_NIGHTS = 10
TRACKED_NIGHTS = 120
# A machine's own pace moves every case at once, so one chance run of slow nights would be many false alarms.
_SPEEDUP_DEVIATIONS, _LATENCY_DEVIATIONS = 2.5, 4.0
_LEAST_GROWTH = {Kind.MEMORY: 1.05, Kind.EXPORT_TIME: 1.15, Kind.ARTIFACT_SIZE: 1.03, Kind.ERROR_GREW: 10.0}


def follow(results: Iterable[Result], margin_percent: float) -> Result | None:
    """None where there is no result. Only the newest is kept whole."""
    by_machine: dict[str, list[Night]] = {}
    newest = None
    for result in results:
        by_machine.setdefault(nights.machine_of(result.environment), []).append(Night.of(result))
        newest = result if newest is None or _moment(result.created) >= _moment(newest.created) else newest
    if newest is None:
        return None
    every = [_Series(machine, own, newest.created, margin_percent) for machine, own in sorted(by_machine.items())]
    return Result(
        newest.schema,
        newest.created,
        newest.environment,
        newest.cases,
        Command.HISTORY,
        changes=tuple(change for series in every for change in series.changes()),
        notes=tuple(note for series in every for note in series.notes()),
        history=tuple(track for series in every for track in series.tracks()),
    )


def _moment(created: str) -> datetime.datetime:
    return datetime.datetime.fromisoformat(created.removesuffix("Z"))


class _Series:
    """The nights of one machine."""

    def __init__(self, machine: str, own: Sequence[Night], newest: str, margin_percent: float) -> None:
        self.machine, self.nights = machine, sorted(own, key=lambda night: _moment(night.created))
        self.ids = list({id: None for night in self.nights for id in night.cases})
        self.least = math.log1p(margin_percent / 100)
        self.retired = (_moment(newest) - _moment(self.nights[-1].created)).days >= OLD_AFTER_NIGHTS
        by_driver = groupby(range(len(self.nights)), key=lambda index: self.nights[index].environment.driver)
        self.stretches = [list(indexes) for _, indexes in by_driver]

    def changes(self) -> Iterator[Change]:
        for id in self.ids:
            latest: dict[str, tuple[int, Change]] = {}
            for index, change in [*self._of_verdicts(id), *self._of_speed(id), *self._of_costs(id)]:
                # Where two signals show one step, the first of them dates it.
                if change.change not in latest or index >= latest[change.change][0] + NIGHTS_IN_A_ROW:
                    latest[change.change] = index, change
            yield from (self._dated(index, change) for index, change in latest.values())

    def notes(self) -> Iterator[str]:
        first, last = self.nights[0].created[:10], self.nights[-1].created[:10]
        few = " A step takes six nights to show." if len(self.nights) < 2 * NIGHTS_IN_A_ROW else ""
        yield f"{self.machine}: {len(self.nights)} night{'s' * (len(self.nights) > 1)}, {first} to {last}.{few}"
        for before, after in pairwise(self.stretches):
            old, new = self.nights[before[-1]], self.nights[after[0]]
            why = nights.incomparable(old.environment, new.environment)
            yield f"Speed is not compared across {new.created[:10]}, when {why}."

    def tracks(self) -> Iterator[Track]:
        for id in self.ids:
            seen = [(night.created, night.cases[id]) for night in self.nights[-TRACKED_NIGHTS:] if id in night.cases]
            if seen:
                latencies = tuple(_exp(sighting.log_latency, 1) for _, sighting in seen)
                speedups = tuple(_exp(sighting.log_slowdown, -1) for _, sighting in seen)
                yield Track(id, self.machine, tuple(created for created, _ in seen), latencies, speedups)

    def _dated(self, index: int, change: Change) -> Change:
        besides = nights.differences(self.nights[index - 1].environment, self.nights[index].environment)
        message = change.message + (f" That night: {'; '.join(besides)}." if besides else "")
        fresh = len(self.nights) - 1 - index < OLD_AFTER_NIGHTS and not self.retired
        return dataclasses.replace(
            change,
            message=message,
            since=self.nights[index].created,
            current=change.current and fresh,
            machine=self.machine,
        )

    def _of_verdicts(self, id: str) -> list[tuple[int, Change]]:
        """Those that still stand."""
        standing: dict[str, tuple[int, Change]] = {}
        last: Sighting | None = None
        for index, night in enumerate(self.nights):
            now = night.cases.get(id)
            if now is None:
                if last is not None and not night.partial:
                    standing.setdefault(Shift.VANISHED, (index, next(changes.between(id, last, None, None))))
                continue
            standing.pop(Shift.VANISHED, None)
            if now.verdict is not None:
                standing.update({each.change: (index, each) for each in changes.between(id, last, now, None) if index})
                true_now = {Shift.NEW, Shift.FIXED if now.is_right else Shift.BROKE, *now.kinds}
                standing, last = {word: each for word, each in standing.items() if word in true_now}, now
        return list(standing.values())

    def _of_speed(self, id: str) -> Iterator[tuple[int, Change]]:
        signals: list[tuple[Callable[[Sighting], float | None], float, str]] = [
            (lambda sighting: sighting.log_slowdown, _SPEEDUP_DEVIATIONS, ", measured against eager"),
            (lambda sighting: sighting.log_latency, _LATENCY_DEVIATIONS, ""),
        ]
        for signal, deviations, how in signals:
            for stretch in self.stretches:
                for index, step in self._steps(id, stretch, signal, self.least, deviations):
                    yield index, dataclasses.replace(changes.in_speed(id, step.size, None, how), current=step.holds)

    def _of_costs(self, id: str) -> Iterator[tuple[int, Change]]:
        for kind, least in _LEAST_GROWTH.items():

            def cost(sighting: Sighting, kind: Kind = kind) -> float | None:
                return math.log(sighting.costs[kind]) if kind in sighting.costs else None

            for index, step in self._steps(id, range(len(self.nights)), cost, math.log(least), _LATENCY_DEVIATIONS):
                if (ratio := math.exp(step.size)) > 1:
                    yield (
                        index,
                        Change(
                            id,
                            kind,
                            f"{changes.COST_NAMES[kind]} grew {ratio:.2f}×.",
                            round(ratio, 4),
                            current=step.holds,
                        ),
                    )

    def _steps(
        self,
        id: str,
        indexes: Iterable[int],
        signal: Callable[[Sighting], float | None],
        least: float,
        deviations: float,
    ) -> Iterator[tuple[int, Step]]:
        seen = [
            (index, value)
            for index in indexes
            if (sighting := self.nights[index].cases.get(id)) and (value := signal(sighting)) is not None
        ]
        for step in find_steps([value for _, value in seen], least, deviations):
            yield seen[step.index][0], step


def _exp(log: float | None, sign: int) -> float | None:
    return None if log is None else float(f"{math.exp(sign * log):.5g}")
