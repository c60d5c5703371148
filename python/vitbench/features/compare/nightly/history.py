"""`vitbench history`: what changed over many nights, and when."""

import dataclasses
import math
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
    """None where there is no result. Only the newest is kept whole, or the newest of each shard."""
    by_machine: dict[str, list[Night]] = {}
    latest: dict[tuple[int, int] | None, Result] = {}
    for result in results:
        by_machine.setdefault(nights.machine_of(result.environment), []).append(Night.of(result))
        latest[result.shard] = max(result, latest.get(result.shard, result), key=lambda each: moment(each.created))
    if not latest:
        return None
    newest = max(latest.values(), key=lambda each: moment(each.created))
    tonight = [each for shard, each in latest.items() if (shard and shard[1]) == (newest.shard and newest.shard[1])]
    every = [_Series(machine, own, newest.created, margin_percent) for machine, own in sorted(by_machine.items())]
    followed = Result(
        newest.schema,
        newest.created,
        newest.environment,
        tuple(model_checks.unmarked(case) for each in tonight for case in each.cases),
        Command.HISTORY,
        changes=tuple(change for series in every for change in series.changes()),
        notes=(*(note for series in every for note in series.notes()), *(each.note for each in skipped)),
        history=tuple(track for series in every for track in series.tracks()),
    )
    own = next(series for series in every if series.machine == nights.machine_of(newest.environment))
    is_alone = len(every) == len(own.nights) == 1 and not unreadable_since(skipped, None)
    followed = dataclasses.replace(followed, single_night=is_alone and not own.nights[0].missing_shards)
    followed = model_checks.marked(followed, own.of_the_models(), TO_ACCEPT)
    return incomplete.marked(followed, *own.gaps(skipped, folder, is_alone))


class _Series:
    """The nights of one machine."""

    def __init__(self, machine: str, own: Sequence[Night], newest: str, margin_percent: float) -> None:
        self.machine, self.nights = machine, nights.with_allocators(nights.in_order(own))
        self.ids = list({id: None for night in self.nights for id in night.cases})
        self.least = math.log1p(margin_percent / 100)
        self.retired = (moment(newest) - moment(self.nights[-1].created)).days >= OLD_AFTER_NIGHTS
        self.stretches = [[0]]
        for index, (before, night) in enumerate(pairwise(self.nights), start=1):
            if nights.incomparable(before.environment, night.environment):
                self.stretches.append([])
            self.stretches[-1].append(index)

    def gaps(
        self, skipped: Sequence[Skipped], folder: Path, is_alone: bool
    ) -> tuple[list[Finding], dict[str, Finding]]:
        """What the newest night was not compared in, by the rules of `--baseline`."""
        *earlier, tonight = self.nights
        lost, lacking = unreadable_since(skipped, tonight.created), tonight.missing_shards
        of_all = [incomplete.unreadable(lost)] if lost else []
        of_all += [incomplete.lacking_shards("The newest night", lacking)] if lacking else []
        if not earlier:
            if tonight.accepted and not is_alone:  # It starts a series on purpose.
                return of_all, {}
            message = f"{folder} holds only one night of {self.machine}, so nothing was compared."
            return [*of_all, incomplete.finding(message, "Check that this is the folder which keeps the nights.")], {}
        return of_all, {} if tonight.accepted else self._baseline(folder).gaps(tonight)[1]

    def of_the_models(self) -> Mapping[str, model_checks.Outcomes]:
        return {} if self.nights[-1].accepted else self._baseline().of_the_models(self.nights[-1])

    def _baseline(self, folder: Path = Path()) -> Baseline:
        """That of the newest night."""
        *earlier, tonight = self.nights
        return Baseline(StoredNights(earlier, folder=folder), tonight.environment, earlier, self.least)

    def changes(self) -> Iterator[Change]:
        for change in () if self.nights[-1].accepted else self._baseline().changes_of_the_models(self.nights[-1]):
            yield dataclasses.replace(change, current=not self.retired, machine=self.machine)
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
                latencies = tuple(_exp(summary.log_latency, 1) for _, summary in seen)
                speedups = tuple(_exp(summary.log_slowdown, -1) for _, summary in seen)
                yield Track(id, self.machine, tuple(created for created, _ in seen), latencies, speedups)

    def _dated(self, index: int, change: Change) -> Change:
        """One that came gradually has its date already, and ages from the night on which it became clear."""
        night = self.nights[index]
        besides = nights.differences(self.nights[index - 1].environment, night.environment)
        message = change.message + (f" That night: {'; '.join(besides)}." if besides and not change.since else "")
        later = sum(
            change.id in each.cases or each.misses(change.id, night.command) for each in self.nights[index + 1 :]
        )
        fresh = later < OLD_AFTER_NIGHTS and not self.retired
        return dataclasses.replace(
            change,
            message=message,
            since=change.since or night.created,
            current=change.current and fresh,
            machine=self.machine,
        )

    def _of_verdicts(self, id: str) -> list[tuple[int, Change]]:
        """Those that still stand."""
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
                standing.update({each.change: (index, each) for each in changes.between(id, last, now, None) if index})
                true_now = {Shift.NEW, Shift.FIXED if now.is_right else Shift.BROKE, *now.kinds}
                standing, last = {word: each for word, each in standing.items() if word in true_now}, now
        accepted = [
            index for index, night in enumerate(self.nights) if night.accepted and _speaks_of(night, id, command)
        ]
        return [
            (index, dataclasses.replace(change, current=False) if accepted and accepted[-1] >= index else change)
            for index, change in standing.values()
        ]

    def _of_speed(self, id: str) -> Iterator[tuple[int, Change]]:
        signals: list[tuple[Callable[[CaseSummary], float | None], float, str]] = [
            (lambda summary: summary.log_slowdown, HISTORY_SPEEDUP_DEVIATIONS, ", measured against eager"),
            (lambda summary: summary.log_latency, HISTORY_LATENCY_DEVIATIONS, ""),
        ]
        for signal, deviations, how in signals:
            for stretch in self.stretches:
                for index, step in self._steps(id, stretch, signal, self.least, deviations):
                    yield index, self._of_step(step, changes.in_speed(id, step.size, None, how))

    def _of_step(self, step: NightlyStep, change: Change) -> Change:
        if step.gradual is not None:
            first, start = (self.nights[index].created for index in step.gradual)
            rough = f"That is since {first[:10]}. It crept in, or noise hid it, so its date is rough."
            change = dataclasses.replace(change, message=f"{change.message} {rough}", since=start)
        return dataclasses.replace(change, current=step.holds)

    def _of_costs(self, id: str) -> Iterator[tuple[int, Change]]:
        for kind, followed in changes.COSTS.items():

            def cost(summary: CaseSummary, kind: Kind = kind) -> float | None:
                return math.log(summary.costs[kind]) if kind in summary.costs else None

            least = math.log(followed.least_step)
            for index, step in self._steps(id, range(len(self.nights)), cost, least, HISTORY_LATENCY_DEVIATIONS):
                if step.size > 0:
                    yield index, self._of_step(step, changes.in_cost(id, kind, math.exp(step.size), None))

    def _steps(
        self,
        id: str,
        indexes: Iterable[int],
        signal: Callable[[CaseSummary], float | None],
        least: float,
        deviations: float,
    ) -> Iterator[tuple[int, NightlyStep]]:
        seen = [
            (index, value)
            for index in indexes
            if (summary := self.nights[index].cases.get(id)) and (value := signal(summary)) is not None
        ]
        accepted = [place for place, (index, _) in enumerate(seen) if self.nights[index].accepted]
        for step in find_steps([value for _, value in seen], least, deviations, accepted):
            gradual = step.gradual and (seen[step.gradual[0]][0], seen[step.gradual[1]][0])
            yield seen[step.index][0], dataclasses.replace(step, gradual=gradual)


def _speaks_of(night: Night, id: str, command: Command) -> bool:
    return night.cases[id].verdict is not None if id in night.cases else night.misses(id, command)


def _exp(log: float | None, sign: int) -> float | None:
    return None if log is None else float(f"{math.exp(sign * log):.5g}")
