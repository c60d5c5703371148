"""How one item in the list of checks ended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vitbench.records import waivers
from vitbench.records.checklist import CheckOutcome
from vitbench.records.finding import Finding, Kind
from vitbench.records.result import Parity
from vitbench.records.words import Verdict


@dataclass(frozen=True)
class Decision:
    verdict: Verdict | None
    """The case's verdict if this were its only item. None means "not judged"."""
    findings: Sequence[Finding] = ()
    parity: Parity | None = None
    """The parity figures, if this item measures them in its own way."""
    does_not_apply: str = ""
    """The reason why this item does not apply, if it does not."""

    @property
    def passes(self) -> bool:
        return self.verdict is Verdict.OK

    @property
    def is_settled(self) -> bool:
        return all(finding.kind != Kind.INCONCLUSIVE for finding in self.findings)

    def with_waivers_applied(self, allowed: Sequence[str]) -> "Decision":
        """Applies the waivers, and turns a pass into "not judged" if a finding needs a waiver that was not given."""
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
