"""`vitbench history`: what changed over many nights, and when."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from vitbench.core.results import incomplete, nights
from vitbench.core.results.files import Skipped, unreadable_since
from vitbench.core.results.nights import CaseSummary, Night, moment
from vitbench.features.compare import changes, model_checks
from vitbench.features.compare.nightly.baseline import TO_ACCEPT, Baseline, StoredNights
from vitbench.features.compare.nightly.change_points import NightlyStep, find_steps
from vitbench.records.finding import Finding, Kind
from vitbench.records.limits import (
    HISTORY_LATENCY_DEVIATIONS,
    HISTORY_SPEEDUP_DEVIATIONS,
    NIGHTS_IN_A_ROW,
    OLD_AFTER_NIGHTS,
)
from vitbench.records.result import Change, Command, Result, Shift, Track

TRACKED_NIGHTS = 120


def follow(
    results: Iterable[Result], margin_percent: float, skipped: Sequence[Skipped] = (), folder: Path = Path()
) -> Result | None:
    """Builds the history report, or None without results. Only the newest result of each shard is kept in full."""
    by_machine: dict[str, list[Night]] = {}
    latest: dict[tuple[int, int] | None, Result] = {}
    for result in results:
        by_machine.setdefault(nights.machine_of(result.environment), []).append(Night.of(result))
        latest[result.shard] = max(result, latest.get(result.shard, result), key=lambda run: moment(run.created))
    if not latest:
        return None
    newest = max(latest.values(), key=lambda run: moment(run.created))
    tonight = [run for shard, run in latest.items() if (shard and shard[1]) == (newest.shard and newest.shard[1])]
    all_series = [
        _Series(machine, machine_nights, newest.created, margin_percent)
        for machine, machine_nights in sorted(by_machine.items())
    ]
    followed = Result(
        newest.schema,
        newest.created,
        newest.environment,
        tuple(model_checks.unmarked(case) for run in tonight for case in run.cases),
        Command.HISTORY,
        changes=tuple(change for series in all_series for change in series.changes()),
        notes=(*(note for series in all_series for note in series.notes()), *(file.note for file in skipped)),
        history=tuple(track for series in all_series for track in series.tracks()),
    )
    newest_series = next(series for series in all_series if series.machine == nights.machine_of(newest.environment))
    is_only_night = len(all_series) == len(newest_series.nights) == 1 and not unreadable_since(skipped, None)
    followed = dataclasses.replace(followed, single_night=is_only_night and not newest_series.nights[0].missing_shards)
    followed = model_checks.marked(followed, newest_series.model_outcomes(), TO_ACCEPT)
    return incomplete.marked(followed, *newest_series.gaps(skipped, folder, is_only_night))


class _Series:
    """The nightly results of one machine."""

    def __init__(self, machine: str, unsorted: Sequence[Night], newest: str, margin_percent: float) -> None:
        self.machine, self.nights = machine, nights.with_allocators(nights.in_order(unsorted))
        self.ids = list({id: None for night in self.nights for id in night.cases})
        self.least = math.log1p(margin_percent / 100)
        self.retired = (moment(newest) - moment(self.nights[-1].created)).days >= OLD_AFTER_NIGHTS
        self.stretches = [[0]]
        for index, (before, night) in enumerate(pairwise(self.nights), start=1):
            if nights.incomparable(before.environment, night.environment):
                self.stretches.append([])
            self.stretches[-1].append(index)

    def gaps(
        self, skipped: Sequence[Skipped], folder: Path, is_only_night: bool
    ) -> tuple[list[Finding], dict[str, Finding]]:
        """Returns what the newest night could not be compared in, overall and by case id, as `--baseline` would."""
        *earlier, tonight = self.nights
        lost, lacking = unreadable_since(skipped, tonight.created), tonight.missing_shards
        overall = [incomplete.unreadable(lost)] if lost else []
        overall += [incomplete.lacking_shards("The newest night", lacking)] if lacking else []
        if not earlier:
            if tonight.accepted and not is_only_night:  # It starts a series on purpose.
                return overall, {}
            message = f"{folder} holds only one night of {self.machine}, so nothing was compared."
            return [*overall, incomplete.finding(message, "Check that this is the folder which keeps the nights.")], {}
        return overall, {} if tonight.accepted else self._baseline(folder).gaps(tonight)[1]

    def model_outcomes(self) -> Mapping[str, model_checks.Outcomes]:
        """Returns the newest night's checks of each model's answers and accuracy, or none if it was accepted."""
        return {} if self.nights[-1].accepted else self._baseline().model_outcomes(self.nights[-1])

    def _baseline(self, folder: Path = Path()) -> Baseline:
        """Returns the baseline that the newest night is compared with."""
        *earlier, tonight = self.nights
        return Baseline(StoredNights(earlier, folder=folder), tonight.environment, earlier, self.least)

    def changes(self) -> Iterator[Change]:
        """Yields the changes to the models, and then each case's latest change of each kind, with its date."""
        for change in () if self.nights[-1].accepted else self._baseline().model_changes(self.nights[-1]):
            yield dataclasses.replace(change, current=not self.retired, machine=self.machine)
        for id in self.ids:
            latest: dict[str, tuple[int, Change]] = {}
            for index, change in [*self._verdict_changes(id), *self._speed_changes(id), *self._cost_changes(id)]:
                if change.change not in latest or _supersedes((index, change), latest[change.change]):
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
        """Yields each case's latency and speedup over the recent nights."""
        for id in self.ids:
            summaries = [
                (night.created, night.cases[id]) for night in self.nights[-TRACKED_NIGHTS:] if id in night.cases
            ]
            if summaries:
                latencies = tuple(_exp(summary.log_latency, 1) for _, summary in summaries)
                speedups = tuple(_exp(summary.log_slowdown, -1) for _, summary in summaries)
                yield Track(id, self.machine, tuple(created for created, _ in summaries), latencies, speedups)

    def _dated(self, index: int, change: Change) -> Change:
        """Adds a change's date, machine and context. A gradual one keeps its date, but ages from night `index`."""
        night = self.nights[index]
        differences = nights.differences(self.nights[index - 1].environment, night.environment)
        message = change.message + (
            f" That night: {'; '.join(differences)}." if differences and not change.since else ""
        )
        nights_since = sum(
            change.id in later_night.cases or later_night.misses(change.id, night.command)
            for later_night in self.nights[index + 1 :]
        )
        fresh = nights_since < OLD_AFTER_NIGHTS and not self.retired
        return dataclasses.replace(
            change,
            message=message,
            since=change.since or night.created,
            current=change.current and fresh,
            machine=self.machine,
        )

    def _verdict_changes(self, id: str) -> list[tuple[int, Change]]:
        """Returns the case's changes of verdict that still apply, each with the index of its night."""
        standing: dict[str, tuple[int, Change]] = {}
        last: CaseSummary | None = None
        command = Command.RUN
        for index, night in enumerate(self.nights):
            now = night.cases.get(id)
            if now is None:
                if last is not None and night.misses(id, command):
                    standing.setdefault(Shift.VANISHED, (index, next(changes.between(id, last, None, None))))
                continue
            standing.pop(Shift.VANISHED, None)
            command = night.command
            if now.verdict is not None:
                standing.update(
                    {change.change: (index, change) for change in changes.between(id, last, now, None) if index}
                )
                true_now = {Shift.NEW, Shift.FIXED if now.is_right else Shift.BROKE, *now.kinds}
                true_now |= set() if all(now.meets_limit.values()) else {Shift.SLOWER}
                standing, last = {kind: entry for kind, entry in standing.items() if kind in true_now}, now
        accepted = [
            index for index, night in enumerate(self.nights) if night.accepted and _covers_case(night, id, command)
        ]
        return [
            (index, dataclasses.replace(change, current=False) if accepted and accepted[-1] >= index else change)
            for index, change in standing.values()
        ]

    def _speed_changes(self, id: str) -> Iterator[tuple[int, Change]]:
        signals: list[tuple[Callable[[CaseSummary], float | None], float, float, str]] = [
            (lambda summary: summary.log_slowdown, self.least, HISTORY_SPEEDUP_DEVIATIONS, ", measured against eager"),
            (lambda summary: summary.log_latency, self.least, HISTORY_LATENCY_DEVIATIONS, ""),
        ]
        summaries = (night.cases[id] for night in self.nights if id in night.cases)
        for shape in {shape: None for summary in summaries for shape in summary.log_slowdowns_by_shape}:

            def at_the_shape(summary: CaseSummary, shape: str = shape) -> float | None:
                return statistics.median(rounds) if (rounds := summary.log_slowdowns_by_shape.get(shape)) else None

            least = changes.least_slowdown_at_a_shape(self.least)
            signals.append((at_the_shape, least, HISTORY_SPEEDUP_DEVIATIONS, changes.at_shape(shape)))
        for signal, least, deviations, how in signals:
            for stretch in self.stretches:
                for index, step in self._steps(id, stretch, signal, least, deviations):
                    yield index, self._with_step_details(step, changes.in_speed(id, step.size, None, how))

    def _with_step_details(self, step: NightlyStep, change: Change) -> Change:
        """Marks the change as current if the step still holds, and gives a gradual step its estimated start date."""
        if step.gradual is not None:
            first, start = (self.nights[index].created for index in step.gradual)
            rough = f"That is since {first[:10]}. It crept in, or noise hid it, so its date is rough."
            change = dataclasses.replace(change, message=f"{change.message} {rough}", since=start)
        return dataclasses.replace(change, current=step.holds)

    def _cost_changes(self, id: str) -> Iterator[tuple[int, Change]]:
        for kind, limits in changes.COSTS.items():

            def cost(summary: CaseSummary, kind: Kind = kind) -> float | None:
                return math.log(summary.costs[kind]) if kind in summary.costs else None

            least = math.log(limits.least_step)
            for index, step in self._steps(id, range(len(self.nights)), cost, least, HISTORY_LATENCY_DEVIATIONS):
                if step.size > 0:
                    yield index, self._with_step_details(step, changes.in_cost(id, kind, math.exp(step.size), None))

    def _steps(
        self,
        id: str,
        indexes: Iterable[int],
        signal: Callable[[CaseSummary], float | None],
        least: float,
        deviations: float,
    ) -> Iterator[tuple[int, NightlyStep]]:
        """Yields the steps in one measurement of a case, each with the index of its night."""
        points = [
            (index, value)
            for index in indexes
            if (summary := self.nights[index].cases.get(id)) and (value := signal(summary)) is not None
        ]
        accepted = [position for position, (index, _) in enumerate(points) if self.nights[index].accepted]
        for step in find_steps([value for _, value in points], least, deviations, accepted):
            gradual = step.gradual and (points[step.gradual[0]][0], points[step.gradual[1]][0])
            yield points[step.index][0], dataclasses.replace(step, gradual=gradual)


def _supersedes(new: tuple[int, Change], old: tuple[int, Change]) -> bool:
    """Whether to show the new one of two changes of a kind, each with the index of its night.

    One that still holds beats one that was undone. Where two signals show one step, the first of them dates it.
    """
    return new[1].current if new[1].current != old[1].current else new[0] >= old[0] + NIGHTS_IN_A_ROW


def _covers_case(night: Night, id: str, command: Command) -> bool:
    """Whether the night has a verdict for the case, or lacks the case although it should have run it."""
    return night.cases[id].verdict is not None if id in night.cases else night.misses(id, command)


def _exp(log: float | None, sign: int) -> float | None:
    return None if log is None else float(f"{math.exp(sign * log):.5g}")
