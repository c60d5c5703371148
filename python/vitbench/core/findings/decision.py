"""How one item in the list of checks ended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vitbench.records import waivers
from vitbench.records.checklist import CheckOutcome
from vitbench.records.finding import Finding
from vitbench.records.result import Parity
from vitbench.records.words import Verdict


@dataclass(frozen=True)
class Decision:
    verdict: Verdict | None
    """What the case would be if this were its only item. None is "not judged"."""
    findings: Sequence[Finding] = ()
    parity: Parity | None = None
    """The figures, where this item measures them in its own way."""
    does_not_apply: str = ""
    """Why the question has no answer, where that is known."""

    @property
    def passes(self) -> bool:
        return self.verdict is Verdict.OK

    def unless_unchecked(self, allowed: Sequence[str]) -> "Decision":
        """A pass stands only beside the findings that may stand beside one, and those that the user has waived."""
        if not self.passes:
            return self
        findings = [waivers.applied(finding, allowed) for finding in self.findings]
        is_unchecked = any(finding.waiver and not finding.waived for finding in findings)
        return replace(self, verdict=None if is_unchecked else self.verdict, findings=findings)

    @property
    def outcome(self) -> CheckOutcome:
        if self.passes and any(finding.waived for finding in self.findings):
            return CheckOutcome.WAIVED
        if self.passes:
            return CheckOutcome.DOES_NOT_APPLY if self.does_not_apply else CheckOutcome.PASSED
        return CheckOutcome.FAILED if self.verdict in (Verdict.BROKEN, Verdict.SLOW) else CheckOutcome.NOT_CHECKED


PASSED = Decision(Verdict.OK)
