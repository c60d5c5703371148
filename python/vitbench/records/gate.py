"""What fails a command, and with which exit code."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from vitbench.records.result import CaseResult
from vitbench.records.words import Verdict


class Exit(IntEnum):
    OK = 0
    BROKEN = 1
    USAGE = 2
    SLOW = 3


def first_that_applies(codes: Iterable[Exit]) -> Exit:
    return min((code for code in codes if code is not Exit.OK), default=Exit.OK)


@dataclass(frozen=True)
class Gate:
    fail_on: frozenset[str] = frozenset()
    """Verdicts and kinds of finding that also exit 1."""
    lenient: bool = False
    """`--fail-on none`."""

    def of_case(self, case: CaseResult) -> Exit:
        if case.verdict is None:
            return Exit.USAGE
        if self.lenient or (case.verdict is case.expected and case.verdict is not Verdict.OK):
            return Exit.OK
        missing = case.verdict is Verdict.UNAVAILABLE and case.asked_by_name
        named = self.fail_on & {str(case.verdict), *(str(finding.kind) for finding in case.findings)}
        if case.verdict in (Verdict.BROKEN, Verdict.UNVERIFIABLE) or missing or named:
            return Exit.BROKEN
        return Exit.SLOW if case.verdict is Verdict.SLOW else Exit.OK

    def of_cases(self, cases: Iterable[CaseResult]) -> Exit:
        """A run that judged no case never passes."""
        return first_that_applies([self.of_case(case) for case in cases] or [Exit.USAGE])
