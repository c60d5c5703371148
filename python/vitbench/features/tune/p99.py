"""Decides whether a case's p99 is within a limit, which means that fewer than one call in a hundred is late."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.limits import P99_ERROR_RATE
from vitbench.records.result import CaseResult

_LATE_SHARE = 0.01
LEAST_CALLS = math.ceil(math.log(P99_ERROR_RATE) / math.log(1 - _LATE_SHARE))
"""The number of calls, with none late, that shows a p99 to be within its limit with 99% confidence."""


@dataclass(frozen=True)
class Tail:
    calls: int
    late: int
    p99_us: float

    @classmethod
    def of(cls, evidence: Evidence, limit_us: float) -> "Tail | None":
        """Counts the late calls among those made for the p99, or else among those of the timing rounds."""
        turns = (us for launch in evidence.launches for turn in launch.turns for us in turn)
        times = sorted(Counter(evidence.tail.latencies).elements() if evidence.tail else turns)
        if not times:
            return None
        return cls(len(times), sum(us > limit_us for us in times), times[math.ceil((1 - _LATE_SHARE) * len(times)) - 1])

    @property
    def is_shown_within(self) -> bool:
        from scipy.special import bdtr

        return float(bdtr(self.late, self.calls, _LATE_SHARE)) <= P99_ERROR_RATE

    @property
    def is_shown_beyond(self) -> bool:
        from scipy.special import bdtrc

        return self.late > 0 and float(bdtrc(self.late - 1, self.calls, _LATE_SHARE)) <= P99_ERROR_RATE


def held_to(row: CaseResult, evidence: Evidence, limit_us: float) -> CaseResult:
    """Adds p99 findings to the row. Timing rounds can show a case to be late; only many more calls can clear it."""
    if row.latency is None or (tail := Tail.of(evidence, limit_us)) is None:
        return row
    summary = f"{tail.late:,} of {tail.calls:,} calls took longer than {limit_us / 1000:g} ms"
    findings, latency = list(row.findings), row.latency
    if tail.is_shown_beyond or (evidence.tail and tail.p99_us > limit_us):
        findings.append(Finding(Kind.OVER_P99, f"{summary}.", "Use a smaller batch, or a higher --max-p99."))
    elif evidence.tail and not tail.is_shown_within:
        message = f"{summary}. That is within the limit, but too few calls to be sure of the p99."
        findings.append(Finding(Kind.TOO_FEW_CALLS, message, "Give more --patience, or use a quieter machine."))
    if evidence.tail:
        latency = replace(latency, p99_us=tail.p99_us, p99_calls=tail.calls)
    return replace(row, findings=tuple(findings), latency=latency)
