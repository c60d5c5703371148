"""How `tune` spends its time: every case gets one round, and only those that could win get more."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vitbench.core import more_noise
from vitbench.core.checks.deciding import fault_under_load
from vitbench.core.checks.groups import against_eager
from vitbench.core.checks.rows import rows_of
from vitbench.core.launching.under_load import WARM_UP_CALLS, Load
from vitbench.core.pipeline.observing import Observer, labels_of
from vitbench.core.speed import ranking
from vitbench.features.tune import p99
from vitbench.records.evidence import FIRST_LOOK, Evidence, Group
from vitbench.records.finding import Kind
from vitbench.records.gate import Gate
from vitbench.records.limits import CONFIRMING_ROUNDS, ONE_ROUND_ERROR_FACTOR
from vitbench.records.result import CaseResult, Command, Result
from vitbench.records.serving import Served

_MIN_P99_SECONDS = 120.0


@dataclass(frozen=True)
class Race:
    observer: Observer
    gate: Gate
    max_p99_us: float | None = None

    def entered(self, groups: Sequence[Group], ready: Sequence[Sequence[Evidence]]) -> list[Group]:
        """Returns the groups with the `ready` cases added, checked and timed once. Each list starts with its eager."""
        known, joined = {group.label: group for group in groups}, []
        margin = self.observer.options.margin_percent
        entering = [self.observer.listed(against_eager(cases, margin, with_twins=False)) for cases in ready]
        self.observer.progress.phase("Checking and timing each case once", len(entering), labels_of(entering))
        for group in entering:
            new = set(group.cases)
            if (before := known.pop(group.label, None)) is not None:
                comparisons = dict.fromkeys([*before.comparisons, *group.comparisons])
                group = replace(before, cases={**group.cases, **before.cases}, comparisons=tuple(comparisons))
            group = replace(group, first_look=max(FIRST_LOOK, self.observer.options.rounds))
            joined.append(self.observer.after_rounds(group, new, 1) if new & group.loadables().keys() else group)
        by_label = {group.label: group for group in [*groups, *joined]}
        return self.observer.run_one_time_checks(list(by_label.values()))

    def run(self, entered: Sequence[Group]) -> Result:
        """Times the leaders until the winner and its p99 are settled or time runs out, and returns the result."""
        groups = self.observer.finish(entered)
        while True:
            groups = self._with_rounds(groups)
            best = next(iter(self.first(groups)), None)
            place = next((index for index, group in enumerate(groups) if best and best.id in group.cases), None)
            if best is None or place is None or not self._needs_calls(evidence := groups[place].cases[best.id]):
                break
            groups[place] = groups[place].updated(self._with_more_calls(evidence))
        groups = [
            group.updated(
                *(replace(case, is_outpaced=best is not None and case.id != best.id) for case in group.cases.values())
            )
            for group in groups
        ]
        result = self.observer.result(groups, Command.TUNE)
        cases = tuple(map(_without_needless_inconclusive, self.rows(groups, so_far=False)))
        return replace(result, cases=cases, best=best.id if best else None, max_p99_us=self.max_p99_us)

    def rows(self, groups: Sequence[Group], *, so_far: bool = True) -> list[CaseResult]:
        evidence, limit = {key: case for group in groups for key, case in group.cases.items()}, self.max_p99_us
        rows = rows_of(groups, so_far=so_far)
        return [row if limit is None else p99.held_to(row, evidence[key], limit) for key, row in rows.items()]

    def first(self, groups: Sequence[Group]) -> list[CaseResult]:
        """Returns the fastest case that may win, and those that tie with it."""
        return ranking.first_rank(filter(self.gate.can_win_tuning, self.rows(groups)))

    def _with_rounds(self, entered: Sequence[Group]) -> list[Group]:
        """Runs more timing rounds for as long as some case that could win needs one."""
        groups, is_renewed = list(entered), False
        while pending := self._worth_a_round(groups):
            if not is_renewed:
                self.observer.launcher.renew()
                is_renewed = True
            self.observer.progress.phase("Another round, for those that could win", len(pending), labels_of(groups))
            for index, keys in pending.items():
                groups[index] = self.observer.after_rounds(groups[index], keys, 1)
        return groups

    def _worth_a_round(self, groups: Sequence[Group]) -> dict[int, set[str]]:
        """Returns the ids to time again, by group. Extra rounds go to ties for first, and winners that may be slow."""
        first, options, pending = self.first(groups), self.observer.options, {}
        for index, group in enumerate(groups):
            leaders = [case for case in first if case.id in group.cases]
            counts = [len(group.cases[case.id].launches) for case in leaders]
            has_time = sum(round.seconds for round in group.rounds[options.rounds :]) < options.patience_seconds
            unsettled = [
                case for case in leaders if any(finding.kind == Kind.INCONCLUSIVE for finding in case.findings)
            ]
            looks_slow = any(ranking.speedup_of(case) < _least_speedup(case) for case in unsettled)
            if leaders and (
                min(counts) < options.rounds
                or (has_time and (len(first) > 1 or unsettled))
                or (looks_slow and min(counts) < options.rounds + CONFIRMING_ROUNDS)
            ):
                pending[index] = {next(iter(group.cases)), *(case.id for case in leaders)}
        return pending

    def _needs_calls(self, evidence: Evidence) -> bool:
        """Whether the case needs more calls to show that its p99 is within the limit."""
        if self.max_p99_us is None or evidence.tail is None:
            return self.max_p99_us is not None
        tail = p99.Tail.of(evidence, self.max_p99_us)
        is_open = tail is not None and not tail.is_shown_within
        return is_open and _seconds_spent_on_p99(evidence) < self.observer.options.patience_seconds

    def _with_more_calls(self, evidence: Evidence) -> Evidence:
        """Calls the case many more times to measure its p99. Every answer is checked, as it is under load."""
        assert evidence.loadable is not None
        before, fault = evidence.tail, fault_under_load(evidence)
        seconds = max(_MIN_P99_SECONDS, self.observer.options.patience_seconds)
        load = Load(1, 1.0, lambda check: fault(check) is not None, p99.LEAST_CALLS + WARM_UP_CALLS, seconds)
        self.observer.progress.phase("Calling the leader, for its p99", 1)
        with self.observer.progress.step(evidence.id):
            launcher = self.observer.launcher
            failure = more_noise.measure_in_advance(launcher, evidence, timed_only=True)
            served = Served(1, failure=failure) if failure else launcher.serve(evidence.loadable, load)
        if before is not None:
            latencies = Counter(before.latencies) + Counter(served.latencies)
            served = replace(served, latencies=latencies, stretches=(*before.stretches, *served.stretches))
        return replace(evidence, tail=served)


def _seconds_spent_on_p99(evidence: Evidence) -> float:
    return sum(stretch.wall_us for stretch in evidence.tail.stretches) / 1e6 if evidence.tail else 0


def _least_speedup(case: CaseResult) -> float:
    return (case.latency.least_speedup if case.latency else None) or 0


def _without_needless_inconclusive(case: CaseResult) -> CaseResult:
    """Drops the "inconclusive" finding of a case that is far faster than required, for which one round is enough."""
    has_one_round = case.latency is not None and case.latency.speedup_interval is None
    is_unchecked = any(finding.kind == Kind.INCONCLUSIVE and finding.waiver for finding in case.findings)
    if is_unchecked or not has_one_round or ranking.speedup_of(case) <= ONE_ROUND_ERROR_FACTOR * _least_speedup(case):
        return case
    return replace(case, findings=tuple(finding for finding in case.findings if finding.kind != Kind.INCONCLUSIVE))
