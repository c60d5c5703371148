"""`--baseline`: compares tonight's result with the accepted night, and with the good nights since."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vitbench.core.results import files as results
from vitbench.core.results import incomplete, nights
from vitbench.core.results.nights import CaseSummary, Night
from vitbench.features.compare import answers, changes, model_checks
from vitbench.features.compare.nightly.change_points import LEAST_BASELINE_NIGHTS
from vitbench.features.compare.nightly.expected_level import Level, NightlyLimit, Reading
from vitbench.features.compare.outcomes import Compared, not_compared
from vitbench.records.checklist import Topic
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.records.result import Change, Environment, Shift
from vitbench.records.sketch import Sketch

TO_ACCEPT = "If that is intended, run once with --accept."
_LASTING_CHANGES = (Shift.BROKE, Shift.VANISHED, Kind.FALLBACK, Kind.REMOVED_API)

Signal = Callable[[CaseSummary], Sequence[float]]


@dataclass(frozen=True)
class _SpeedSignal:
    read: Signal
    limit: NightlyLimit
    how: str = ""
    """The end of the message about a slowdown."""
    shape: str | None = None


@dataclass(frozen=True)
class StoredNights:
    nights: Sequence[Night]
    skipped: Sequence[results.Skipped] = ()
    accept: bool = False
    """Whether tonight's result becomes the new baseline."""
    folder: Path = Path()

    @classmethod
    def read(cls, folder: Path, *, accept: bool = False) -> "StoredNights":
        """Reads a folder of results. A missing folder counts as empty, which passes only with `accept`."""
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Give --baseline a folder of results, or use `vitbench compare`.")
        skipped: list[results.Skipped] = []
        return cls([Night.of(result) for result in results.read_folder(folder, skipped)], skipped, accept, folder)


@dataclass(frozen=True)
class Baseline:
    stored: StoredNights
    here: Environment
    local_nights: Sequence[Night]
    """The stored nights of this machine, oldest first."""
    margin: float

    @classmethod
    def of(cls, stored: StoredNights, here: Environment, margin_percent: float) -> "Baseline":
        machine = nights.machine_of(here)
        local = nights.in_order(night for night in stored.nights if nights.machine_of(night.environment) == machine)
        return cls(stored, here, nights.with_allocators(local, here.allocator), math.log1p(margin_percent / 100))

    def suspect_shapes(self, id: str, tonight: CaseSummary) -> set[str | None]:
        """Returns where to time the case again: it looks slower tonight, or was slower last time and may just be lucky.

        None stands for the timed shape.
        """
        levels = self._speed_levels(id, tonight)
        return {signal.shape for signal, level, value in levels if level.worse_since or level.excess(value)}

    def slowdown(self, id: str, tonight: CaseSummary, created: str) -> Change | None:
        for signal, level, value in self._speed_levels(id, tonight):
            if excess := level.excess(value):
                when = f"the accepted night, {excess.accepted_on[:10]}" if excess.accepted_on else "earlier nights"
                how = f" that it took on {when}{signal.how}"
                return changes.in_speed(id, excess.size, level.worse_since or created, how)
        return None

    def other_changes(self, tonight: Night) -> Iterator[Change]:
        """Yields every change except slowdowns, which are timed again before they count."""
        for id in (
            {id: None for night in [*self.local_nights, tonight] for id in night.cases} if self.local_nights else ()
        ):
            yield from self._verdict_changes(id, tonight)
            yield from self._cost_changes(id, tonight)
        yield from self.model_changes(tonight)

    def model_outcomes(self, tonight: Night) -> Mapping[str, model_checks.Outcomes]:
        """Compares answers and accuracy with the earliest usable night, so that a change fails until it is accepted."""
        outcomes: dict[str, dict[Topic, Compared]] = {}
        for id, case in tonight.cases.items():
            good_nights = self._since_accepted(id)
            judged = [night.cases[id] for night in self.local_nights if id in night.cases and night.cases[id].verdict]
            if not good_nights or (good_nights[0].cases[id].answers_were_not_compared and not good_nights[0].accepted):
                failed = next((summary for summary in reversed(judged) if not summary.is_right), None)
                outcomes[id] = {**model_checks.check_pair(failed, case)} if case.is_right else {}
                if good_nights and case.is_right and not outcomes[id]:
                    why = "those of the oldest night were not compared either, and it was not accepted"
                    outcomes[id] = {Topic.SAME_ANSWERS: not_compared("The model's answers are", why)}
            else:
                outcomes[id] = {**model_checks.check_pair(good_nights[0].cases[id], case)}
                if (
                    case.sketch
                    and case.is_right
                    and (alike := self._night_with_same_weights(id, case.sketch, good_nights))
                ):
                    outcomes[id][Topic.SAME_ANSWERS] = answers.compared(alike.cases[id].sketch, case.sketch)
        return outcomes

    def model_changes(self, tonight: Night) -> Iterator[Change]:
        for id, outcomes in self.model_outcomes(tonight).items():
            for change in model_checks.changes_in(id, outcomes, tonight.created):
                since = (
                    night.created for night in self._since_accepted(id)[1:] if (id, change.change) in night.failed_on
                )
                advice = "" if self.stored.accept or change.change == Shift.NEW_WEIGHTS else f" {TO_ACCEPT}"
                yield replace(change, message=change.message + advice, since=next(since, tonight.created))

    def gaps(self, tonight: Night) -> tuple[list[Finding], dict[str, Finding]]:
        """Returns findings for what could not be compared: those for the whole result, and those by case id."""
        lost = results.unreadable_since(
            self.stored.skipped, self.local_nights[-1].created if self.local_nights else None
        )
        if (
            self.local_nights
            and self.local_nights[0].was_incomplete
            and not any(night.accepted for night in self.local_nights)
        ):
            # The oldest readable night was compared with nothing, and a retry would only be compared with it.
            later = results.unreadable_since(self.stored.skipped, self.local_nights[0].created)
            lost += [file for file in results.unreadable_since(self.stored.skipped, None) if file not in later]
        overall = [incomplete.unreadable(lost)] if lost else []
        if not self.local_nights:
            return overall or [self._no_baseline_finding()], {}
        known = {id for night in self.local_nights for id, case in night.cases.items() if case.verdict is not None}
        # A case that a whole night of this very suite did not have is new, and has nothing to be compared with.
        whole = [
            night
            for night in self.local_nights
            if not night.partial and not night.cases.keys().isdisjoint(tonight.cases)
        ]
        by_id = {}
        for id, case in tonight.cases.items():
            if id in known:
                by_id[id] = self._deleted_nights_finding(id) or self._speed_gap(id, case)
            elif not whole or id in whole[-1].cases:
                message = f"No night in {self.stored.folder} has judged it, so it was not compared."
                by_id[id] = incomplete.finding(message, "Check that the folder holds whole nights of this suite.")
        return overall, {id: gap for id, gap in by_id.items() if gap}

    def notes(self) -> list[str]:
        skipped = [file.note for file in self.stored.skipped]
        if self.stored.accept:
            return [f"Tonight is accepted, as the baseline in {self.stored.folder}.", *skipped]
        if not self.local_nights:
            return skipped
        start = max((index for index, night in enumerate(self.local_nights) if night.accepted), default=0)
        how = "which was accepted" if self.local_nights[start].accepted else "which is the first"
        later = len(self.local_nights) - start - 1
        differences = "; ".join(nights.differences(self.local_nights[-1].environment, self.here))
        return [
            f"The baseline is the night of {self.local_nights[start].created[:10]}, {how}"
            + (f", and the {later} since." if later else ".")
            + (f" Since the last night: {differences}." if differences else ""),
            *skipped,
        ]

    def _timed_nights(self, id: str) -> list[Night]:
        return [night for night in self.local_nights if id in night.cases and night.cases[id].is_timed]

    def _comparable(self, timed: Sequence[Night]) -> list[Night]:
        return [night for night in timed if nights.incomparable(night.environment, self.here) is None]

    def _speed_levels(self, id: str, tonight: CaseSummary) -> Iterator[tuple[_SpeedSignal, Level, float]]:
        """Yields each measure of the case's speed, with its expected level and tonight's value."""
        # It takes a few nights to learn how much the machine's own speed varies.
        by_speedup, by_latency = NightlyLimit(self.margin, 2), NightlyLimit(self.margin, 3, LEAST_BASELINE_NIGHTS - 1)
        at_a_shape = NightlyLimit(changes.least_slowdown_at_a_shape(self.margin), 2)
        signals = [
            _SpeedSignal(lambda case: case.log_slowdowns, by_speedup, ", measured against eager"),
            _SpeedSignal(lambda case: case.log_latencies, by_latency),
            *(
                _SpeedSignal(functools.partial(_slowdown_at, shape), at_a_shape, changes.at_shape(shape), shape)
                for shape in tonight.log_slowdowns_by_shape
            ),
        ]
        comparable = self._comparable(self._timed_nights(id))
        for signal in signals:
            if signal.read(tonight) and (level := Level.of(_readings(comparable, id, signal.read), signal.limit)):
                yield signal, level, Reading("", signal.read(tonight)).value

    def _since_accepted(self, id: str) -> list[Night]:
        """Returns the nights on which the case was correct, starting at the last accepted one if there is any."""
        good_nights = [night for night in self.local_nights if id in night.cases and night.cases[id].is_right]
        return good_nights[max((index for index, night in enumerate(good_nights) if night.accepted), default=0) :]

    @staticmethod
    def _night_with_same_weights(id: str, tonight: Sketch, good_nights: Sequence[Night]) -> Night | None:
        """Returns the first night with tonight's weights, or else its weight files. None if the weights are new."""
        usable = [
            night for night in good_nights if night is good_nights[0] or not night.cases[id].answers_were_not_compared
        ]
        sketches = [(night, sketch) for night in usable if (sketch := night.cases[id].sketch)]
        alike = (night for night, sketch in sketches if answers.are_alike(sketch.weights, tonight.weights))
        of_the_same_files = (night for night, sketch in sketches if not answers.has_new_weights(sketch, tonight))
        return next(alike, None) or next(of_the_same_files, None)

    def _cost_changes(self, id: str, tonight: Night) -> Iterator[Change]:
        for kind, cost in tonight.cases[id].costs.items() if id in tonight.cases else ():

            def signal(case: CaseSummary, kind: Kind = kind) -> Sequence[float]:
                return [math.log(case.costs[kind])] if kind in case.costs else []

            level = Level.of(
                _readings(self.local_nights, id, signal), NightlyLimit(math.log(changes.COSTS[kind].least_jump))
            )
            if level and (excess := level.excess(math.log(cost))):
                yield changes.in_cost(id, kind, math.exp(excess.size), level.worse_since or tonight.created)

    def _verdict_changes(self, id: str, tonight: Night) -> Iterator[Change]:
        """Yields how a case's verdict and findings differ tonight from its best since it was last accepted.

        It replays the stored nights to find that best state, and the night on which each change first showed.
        A case that is absent tonight has vanished only if earlier whole nights give reason to expect it.
        """
        with_case = [night for night in [*self.local_nights, tonight] if id in night.cases]
        command = with_case[-1].command
        best: CaseSummary | None = None
        latest: CaseSummary | None = None
        first_seen: Mapping[str, str | None] = {}
        should_be_present = False
        for night in (night for night in self.local_nights if id in night.cases or night.misses(id, command)):
            if case := night.cases.get(id):
                should_be_present = should_be_present or not night.partial
            elif night.accepted:
                should_be_present = False
            if case and case.verdict is None:
                continue
            if night.accepted or best is None:
                best, first_seen = case, {}
            else:
                dated = _dated_changes(id, best, case, night.created, first_seen)
                first_seen = {change.change: change.since for change in dated}
                best = _best_of(best, case) if case else best
            latest = case or latest
        now = tonight.cases.get(id)
        if now is None and not (should_be_present and tonight.misses(id, command)):
            return
        for change in _dated_changes(id, best, now, tonight.created, first_seen):
            lasts = change.change in _LASTING_CHANGES and change.current and not self.stored.accept
            yield replace(change, message=f"{change.message} {TO_ACCEPT}") if lasts else change
        # A case that broke and was mended equals its best, so the mending is reported against the latest night.
        if now and best and latest and now.is_right and best.is_right and not latest.is_right:
            yield from changes.between(id, latest, now, tonight.created)

    def _no_baseline_finding(self) -> Finding:
        folder, first = self.stored.folder, "If this is the first night, run it with --accept."
        if others := sorted({nights.machine_of(night.environment) for night in self.stored.nights}):
            message = f"{folder} has no night of {nights.machine_of(self.here)}, only of {'; '.join(others)}."
            return incomplete.finding(f"{message} Nothing was compared.", first)
        problem = f"{folder} holds no night" if folder.exists() else f"There is no folder {folder}"
        return incomplete.finding(f"{problem}, so nothing was compared.", f"Check its name. {first}")

    def _deleted_nights_finding(self, id: str) -> Finding | None:
        """Reports an oldest night that had failed: deleting the nights before it would make it the baseline."""
        with_case = [night for night in self.local_nights if id in night.cases]
        failed = sorted(kind for case_id, kind in with_case[0].failed_on if case_id == id)
        if not failed or any(night.accepted for night in with_case):
            return None
        message = f"Its oldest night had failed ({', '.join(failed)}) against nights that are no longer there."
        return incomplete.finding(message, "Restore the accepted night, or run once with --accept.")

    def _speed_gap(self, id: str, tonight: CaseSummary) -> Finding | None:
        """Returns a finding if the case is correct but its speed cannot be compared with the baseline."""
        timed = self._timed_nights(id)
        if not tonight.is_right:
            return None
        if not tonight.is_timed:
            # Nothing is missing if the case was never timed, or was later accepted without timing.
            accepted = [night for night in self.local_nights if id in night.cases and night.accepted]
            return incomplete.untimed("tonight") if timed and not _ends_after(accepted, timed[-1]) else None
        if not timed:
            was_right = any(night.cases[id].is_right for night in self.local_nights if id in night.cases)
            return incomplete.untimed("the baseline") if was_right else None
        comparable = self._comparable(timed)
        if comparable and (comparable[0] is timed[0] or any(night.accepted for night in comparable)):
            start = next((night for night in reversed(comparable) if night.accepted), comparable[0])
            why = changes.shape_never_timed(start.cases[id], tonight)
            return None if why is None else incomplete.incomparable(why, TO_ACCEPT)
        # This is reported until it is accepted, or a slowdown that came with the change would pass on a retry.
        reason = next(why for night in reversed(timed) if (why := nights.incomparable(night.environment, self.here)))
        message = f"Speed is not compared with the {'accepted night' if comparable else 'baseline'}, because {reason}."
        return incomplete.finding(message, TO_ACCEPT)


def _slowdown_at(shape: str, case: CaseSummary) -> Sequence[float]:
    return case.log_slowdowns_by_shape.get(shape, ())


def _ends_after(ordered: Sequence[Night], other: Night) -> bool:
    return bool(ordered) and nights.moment(ordered[-1].created) > nights.moment(other.created)


def _readings(ordered: Sequence[Night], id: str, signal: Signal) -> Iterator[Reading]:
    for night in ordered:
        if id in night.cases and (launches := signal(night.cases[id])):
            yield Reading(night.created, launches, night.accepted, (id, Shift.SLOWER) in night.failed_on)


def _dated_changes(
    id: str, best: CaseSummary | None, now: CaseSummary | None, created: str, since: Mapping[str, str | None]
) -> list[Change]:
    """Returns the changes from `best` to `now`. One that lasts keeps the date on which it first appeared."""
    return [
        replace(change, since=since.get(change.change, created))
        if change.change in _LASTING_CHANGES and change.current
        else change
        for change in changes.between(id, best, now, created)
    ]


def _best_of(best: CaseSummary, now: CaseSummary) -> CaseSummary:
    """Returns the state to compare later nights with. A fix or an expected break updates it; a failure does not."""
    if not (best.is_right and now.is_right):
        return best if best.is_right and not now.is_expected else now
    kinds = tuple(kind for kind in now.kinds if kind not in _LASTING_CHANGES or kind in best.kinds)
    fell_back = Kind.FALLBACK in now.kinds and (Kind.FALLBACK not in best.kinds or now.route_rank > best.route_rank)
    return replace(best if fell_back else now, kinds=kinds)
