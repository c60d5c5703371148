"""How one item in the list of checks ended."""

from collections.abc import Sequence
from dataclasses import dataclass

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

    @property
    def outcome(self) -> CheckOutcome:
        if self.verdict is Verdict.OK:
            return CheckOutcome.DOES_NOT_APPLY if self.does_not_apply else CheckOutcome.PASSED
        return CheckOutcome.FAILED if self.verdict in (Verdict.BROKEN, Verdict.SLOW) else CheckOutcome.NOT_CHECKED


PASSED = Decision(Verdict.OK)
