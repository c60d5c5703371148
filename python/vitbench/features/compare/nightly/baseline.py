"""`--baseline`: tonight against the accepted night, and the good nights since."""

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
_LASTING = (Shift.BROKE, Shift.VANISHED, Kind.FALLBACK, Kind.REMOVED_API)

Signal = Callable[[CaseSummary], Sequence[float]]


@dataclass(frozen=True)
class StoredNights:
    nights: Sequence[Night]
    skipped: Sequence[results.Skipped] = ()
    accept: bool = False
    """Tonight is to take their place as the baseline."""
    folder: Path = Path()

    @classmethod
    def read(cls, folder: Path, *, accept: bool = False) -> "StoredNights":
        """A folder that is not there holds no night. Only `accept` makes that pass."""
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Give --baseline a folder of results, or use `vitbench compare`.")
        skipped: list[results.Skipped] = []
        return cls([Night.of(result) for result in results.read_folder(folder, skipped)], skipped, accept, folder)


@dataclass(frozen=True)
class Baseline:
    stored: StoredNights
    here: Environment
    own: Sequence[Night]
    """Of this machine, and oldest first."""
    margin: float

    @classmethod
    def of(cls, stored: StoredNights, here: Environment, margin_percent: float) -> "Baseline":
        machine = nights.machine_of(here)
        own = nights.in_order(each for each in stored.nights if nights.machine_of(each.environment) == machine)
        return cls(stored, here, nights.with_allocators(own, here.allocator), math.log1p(margin_percent / 100))

    def is_suspect(self, id: str, tonight: CaseSummary) -> bool:
        """One that was slower last time is, whatever its screening rounds say: a few lucky ones do not clear it."""
        levels = self._speed_levels(id, tonight)
        return any(level.worse_since or level.excess(value) for level, value, _ in levels)

    def slowdown(self, id: str, tonight: CaseSummary, created: str) -> Change | None:
        for level, value, how in self._speed_levels(id, tonight):
            if excess := level.excess(value):
                when = f"the accepted night, {excess.accepted_on[:10]}" if excess.accepted_on else "earlier nights"
                return changes.in_speed(id, excess.size, level.worse_since or created, f" that it took on {when}{how}")
        return None

    def other_changes(self, tonight: Night) -> Iterator[Change]:
        for id in {id: None for night in [*self.own, tonight] for id in night.cases} if self.own else ():
            yield from self._of_verdict(id, tonight)
            yield from self._of_costs(id, tonight)
        yield from self.changes_of_the_models(tonight)

    def of_the_models(self, tonight: Night) -> Mapping[str, model_checks.Outcomes]:
        """Each is held against the first night that it can be, so that a change fails until it is accepted."""
        outcomes: dict[str, dict[Topic, Compared]] = {}
        for id, case in tonight.cases.items():
            held = self._since_accepted(id)
            judged = [night.cases[id] for night in self.own if id in night.cases and night.cases[id].verdict]
            if not held or (held[0].cases[id].answers_were_not_compared and not held[0].accepted):
                failed = next((each for each in reversed(judged) if not each.is_right), None)
                outcomes[id] = {**model_checks.of_a_pair(failed, case)} if case.is_right else {}
                if held and case.is_right and not outcomes[id]:
                    why = "those of the oldest night were not compared either, and it was not accepted"
                    outcomes[id] = {Topic.SAME_ANSWERS: not_compared("The model's answers are", why)}
            else:
                outcomes[id] = {**model_checks.of_a_pair(held[0].cases[id], case)}
                if case.sketch and case.is_right and (alike := self._with_its_weights(id, case.sketch, held)):
                    outcomes[id][Topic.SAME_ANSWERS] = answers.compared(alike.cases[id].sketch, case.sketch)
        return outcomes

    def changes_of_the_models(self, tonight: Night) -> Iterator[Change]:
        for id, outcomes in self.of_the_models(tonight).items():
            for change in model_checks.changes_in(id, outcomes, tonight.created):
                since = (
                    night.created for night in self._since_accepted(id)[1:] if (id, change.change) in night.failed_on
                )
                advice = "" if self.stored.accept or change.change == Shift.NEW_WEIGHTS else f" {TO_ACCEPT}"
                yield replace(change, message=change.message + advice, since=next(since, tonight.created))

    def gaps(self, tonight: Night) -> tuple[list[Finding], dict[str, Finding]]:
        """What was not compared: of every case, and by id."""
        lost = results.unreadable_since(self.stored.skipped, self.own[-1].created if self.own else None)
        if self.own and self.own[0].was_incomplete and not any(night.accepted for night in self.own):
            # The first night that can be read was held against nothing, and a retry would only be held against it.
            later = results.unreadable_since(self.stored.skipped, self.own[0].created)
            lost += [each for each in results.unreadable_since(self.stored.skipped, None) if each not in later]
        of_all = [incomplete.unreadable(lost)] if lost else []
        if not self.own:
            return of_all or [self._no_night()], {}
        known = {id for night in self.own for id, case in night.cases.items() if case.verdict is not None}
        # A case that a whole night of this very suite did not have is new, and has nothing to be compared with.
        whole = [night for night in self.own if not night.partial and not night.cases.keys().isdisjoint(tonight.cases)]
        by_id = {}
        for id, case in tonight.cases.items():
            if id in known:
                by_id[id] = self._lost_nights(id) or self._speed_gap(id, case)
            elif not whole or id in whole[-1].cases:
                message = f"No night in {self.stored.folder} has judged it, so it was not compared."
                by_id[id] = incomplete.finding(message, "Check that the folder holds whole nights of this suite.")
        return of_all, {id: gap for id, gap in by_id.items() if gap}

    def notes(self) -> list[str]:
        skipped = [each.note for each in self.stored.skipped]
        if self.stored.accept:
            return [f"Tonight is accepted, as the baseline in {self.stored.folder}.", *skipped]
        if not self.own:
            return skipped
        start = max((index for index, night in enumerate(self.own) if night.accepted), default=0)
        how = "which was accepted" if self.own[start].accepted else "which is the first"
        later = len(self.own) - start - 1
        besides = "; ".join(nights.differences(self.own[-1].environment, self.here))
        return [
            f"The baseline is the night of {self.own[start].created[:10]}, {how}"
            + (f", and the {later} since." if later else ".")
            + (f" Since the last night: {besides}." if besides else ""),
            *skipped,
        ]

    def _timed(self, id: str) -> list[Night]:
        return [night for night in self.own if id in night.cases and night.cases[id].is_timed]

    def _comparable(self, timed: Sequence[Night]) -> list[Night]:
        return [night for night in timed if nights.incomparable(night.environment, self.here) is None]

    def _speed_levels(self, id: str, tonight: CaseSummary) -> Iterator[tuple[Level, float, str]]:
        """Each with tonight's value, and the words that tell the two apart."""
        # Until there are a few nights, nobody knows how far the machine's own pace wanders.
        by_speedup, by_latency = NightlyLimit(self.margin, 2), NightlyLimit(self.margin, 3, LEAST_BASELINE_NIGHTS - 1)
        signals: list[tuple[Signal, NightlyLimit, str]] = [
            (lambda case: case.log_slowdowns, by_speedup, ", measured against eager"),
            (lambda case: case.log_latencies, by_latency, ""),
        ]
        comparable = self._comparable(self._timed(id))
        for signal, rule, how in signals:
            if signal(tonight) and (level := Level.of(_readings(comparable, id, signal), rule)):
                yield level, Reading("", signal(tonight)).value, how

    def _since_accepted(self, id: str) -> list[Night]:
        holders = [night for night in self.own if id in night.cases and night.cases[id].is_right]
        return holders[max((index for index, night in enumerate(holders) if night.accepted), default=0) :]

    @staticmethod
    def _with_its_weights(id: str, tonight: Sketch, held: Sequence[Night]) -> Night | None:
        """The first night with tonight's weights, or else with its files of weights. None where they are new."""
        sound = [night for night in held if night is held[0] or not night.cases[id].answers_were_not_compared]
        sketches = [(night, sketch) for night in sound if (sketch := night.cases[id].sketch)]
        alike = (night for night, sketch in sketches if answers.are_alike(sketch.weights, tonight.weights))
        of_the_same_files = (night for night, sketch in sketches if not answers.has_new_weights(sketch, tonight))
        return next(alike, None) or next(of_the_same_files, None)

    def _of_costs(self, id: str, tonight: Night) -> Iterator[Change]:
        for kind, cost in tonight.cases[id].costs.items() if id in tonight.cases else ():

            def signal(case: CaseSummary, kind: Kind = kind) -> Sequence[float]:
                return [math.log(case.costs[kind])] if kind in case.costs else []

            level = Level.of(_readings(self.own, id, signal), NightlyLimit(math.log(changes.COSTS[kind].least_jump)))
            if level and (excess := level.excess(math.log(cost))):
                yield changes.in_cost(id, kind, math.exp(excess.size), level.worse_since or tonight.created)

    def _of_verdict(self, id: str, tonight: Night) -> Iterator[Change]:
        """Against the best that the case has been since it was accepted. A change is dated by its first night."""
        holders = [night for night in [*self.own, tonight] if id in night.cases]
        about_it = [night for night in self.own if id in night.cases or night.misses(id, holders[-1].command)]
        best: CaseSummary | None = None
        last, due = best, False
        since: Mapping[str, str | None] = {}
        for night in about_it:
            case = night.cases.get(id)
            due = (due or not night.partial) if case else (due and not night.accepted)
            if case and case.verdict is None:
                continue
            if night.accepted or best is None:
                best, since = case, {}
            else:
                found = _dated(id, best, case, night.created, since)
                best, since = _best_of(best, case) if case else best, {each.change: each.since for each in found}
            last = case or last
        now = tonight.cases.get(id)
        if now is None and not (due and tonight.misses(id, holders[-1].command)):
            return
        for change in _dated(id, best, now, tonight.created, since):
            lasts = change.change in _LASTING and change.current and not self.stored.accept
            yield replace(change, message=f"{change.message} {TO_ACCEPT}") if lasts else change
        if now and best and last and now.is_right and best.is_right and not last.is_right:
            yield from changes.between(id, last, now, tonight.created)

    def _no_night(self) -> Finding:
        folder, first = self.stored.folder, "If this is the first night, run it with --accept."
        if others := sorted({nights.machine_of(night.environment) for night in self.stored.nights}):
            message = f"{folder} has no night of {nights.machine_of(self.here)}, only of {'; '.join(others)}."
            return incomplete.finding(f"{message} Nothing was compared.", first)
        lack = f"{folder} holds no night" if folder.exists() else f"There is no folder {folder}"
        return incomplete.finding(f"{lack}, so nothing was compared.", f"Check its name. {first}")

    def _lost_nights(self, id: str) -> Finding | None:
        """Where old nights are deleted, one that failed could become the first, and so the baseline."""
        holders = [night for night in self.own if id in night.cases]
        failed = sorted(word for each, word in holders[0].failed_on if each == id)
        if not failed or any(night.accepted for night in holders):
            return None
        message = f"Its oldest night had failed ({', '.join(failed)}) against nights that are no longer there."
        return incomplete.finding(message, "Restore the accepted night, or run once with --accept.")

    def _speed_gap(self, id: str, tonight: CaseSummary) -> Finding | None:
        timed = self._timed(id)
        if not tonight.is_right:
            return None
        if not tonight.is_timed:
            # A gate that never times, or that was accepted without timing, has left nothing out.
            accepted = [night for night in self.own if id in night.cases and night.accepted]
            return incomplete.untimed("tonight") if timed and not _after(accepted, timed[-1]) else None
        if not timed:
            was_right = any(night.cases[id].is_right for night in self.own if id in night.cases)
            return incomplete.untimed("the baseline") if was_right else None
        comparable = self._comparable(timed)
        if comparable and (comparable[0] is timed[0] or any(night.accepted for night in comparable)):
            return None
        # It stays so until it is accepted, or a slowdown that came with the change would pass on the next try.
        other = next(why for night in reversed(timed) if (why := nights.incomparable(night.environment, self.here)))
        message = f"Speed is not compared with the {'accepted night' if comparable else 'baseline'}, because {other}."
        return incomplete.finding(message, TO_ACCEPT)


def _after(some: Sequence[Night], other: Night) -> bool:
    return bool(some) and nights.moment(some[-1].created) > nights.moment(other.created)


def _readings(ordered: Sequence[Night], id: str, signal: Signal) -> Iterator[Reading]:
    for night in ordered:
        if id in night.cases and (launches := signal(night.cases[id])):
            yield Reading(night.created, launches, night.accepted, (id, Shift.SLOWER) in night.failed_on)


def _dated(
    id: str, best: CaseSummary | None, now: CaseSummary | None, created: str, since: Mapping[str, str | None]
) -> list[Change]:
    return [
        replace(each, since=since.get(each.change, created)) if each.change in _LASTING and each.current else each
        for each in changes.between(id, best, now, created)
    ]


def _best_of(best: CaseSummary, now: CaseSummary) -> CaseSummary:
    """What is mended raises the bar, and what fails does not lower it. A break that the suite expects is accepted."""
    if not (best.is_right and now.is_right):
        return best if best.is_right and not now.is_expected else now
    kinds = tuple(kind for kind in now.kinds if kind not in _LASTING or kind in best.kinds)
    fell_back = Kind.FALLBACK in now.kinds and (Kind.FALLBACK not in best.kinds or now.route_rank > best.route_rank)
    return replace(best if fell_back else now, kinds=kinds)
