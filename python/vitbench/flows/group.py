"""Cases whose launches take turns with each other, and what has been seen of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vitbench.flows.entrants import Entrant
from vitbench.host.launcher import Launcher
from vitbench.judge import speed, verdicts
from vitbench.judge.rows import rows_of
from vitbench.judge.speed import Comparison, Speed
from vitbench.records.case import DEFAULT_MARGIN_PERCENT
from vitbench.records.launch import LaunchRecord, Round
from vitbench.records.result import CaseResult
from vitbench.records.words import Verdict


@dataclass
class Group:
    entrants: Mapping[str, Entrant]
    eager_of: Mapping[str, str]
    """The key of the eager case that each is held against."""
    comparisons: Sequence[Comparison]
    rounds: list[Round] = field(default_factory=list)

    @classmethod
    def against_eager(cls, entrants: Sequence[Entrant], margin_percent: float | None) -> "Group":
        """Of one reference, with eager first."""
        eager, comparisons = entrants[0].evidence.id, []
        for evidence in (entrant.evidence for entrant in entrants[1:]):
            margins = (margin_percent, evidence.case.margin_percent, DEFAULT_MARGIN_PERCENT)
            margin = next(margin for margin in margins if margin is not None)
            comparisons.append(Comparison(evidence.id, eager, speed.limit_of(margin, evidence.case.min_speedup)))
        by_id = {entrant.evidence.id: entrant for entrant in entrants}
        return cls(by_id, dict.fromkeys(by_id, eager), comparisons)

    @property
    def label(self) -> str:
        return next(iter(self.entrants.values())).evidence.id.replace("/eager/", "/")

    def launchers(self) -> dict[str, Launcher]:
        """Of the cases that no launch has failed yet."""
        return {
            key: entrant.launcher
            for key, entrant in self.entrants.items()
            if entrant.launcher is not None and not any(launch.failure for launch in entrant.evidence.launches)
        }

    def may_capture(self, key: str) -> bool:
        evidence = self.entrants[key].evidence
        return evidence.case.reference.device != "cpu" and evidence.not_captured is None

    def take_down(self, key: str, launch: LaunchRecord) -> bool:
        """False where its capture failed, which can ruin a process. The case is then to be launched without one."""
        evidence = self.entrants[key].evidence
        if (failure := verdicts.capture_failure(evidence, launch)) is not None:
            evidence.not_captured = failure
        else:
            evidence.launches.append(launch)
        return failure is None

    def is_right(self, key: str) -> bool:
        return (
            verdicts.rule_on(self.entrants[key].evidence, self.entrants[self.eager_of[key]].evidence).verdict
            is Verdict.OK
        )

    def rows(self, speeds: Mapping[Comparison, Speed]) -> list[CaseResult]:
        by_id = {comparison.key: speeds[comparison] for comparison in self.comparisons if comparison in speeds}
        return rows_of([entrant.evidence for entrant in self.entrants.values()], self.rounds, by_id)
