"""What fails a command, and with which exit code."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from vitbench.records.errors import UsageError, suggestion
from vitbench.records.finding import ABOUT_THE_MEASUREMENT, GAPS, Kind
from vitbench.records.result import CaseResult, Change, Command, Result, Shift
from vitbench.records.target import EAGER
from vitbench.records.words import RIGHT_VERDICTS, Verdict

FAILING_CHANGES = (
    Shift.BROKE,
    Shift.VANISHED,
    Kind.FALLBACK,
    Kind.REMOVED_API,
    Kind.ANSWERS_CHANGED,
    Kind.ACCURACY_FELL,
)


class Exit(IntEnum):
    OK = 0
    BROKEN = 1
    USAGE = 2
    SLOW = 3


def first_that_applies(codes: Iterable[Exit]) -> Exit:
    """Returns the lowest non-zero exit code, or OK if there is none."""
    return min((code for code in codes if code is not Exit.OK), default=Exit.OK)


@dataclass(frozen=True)
class Gate:
    fail_on: frozenset[str] = frozenset()
    """Verdicts and kinds of finding that also exit 1."""
    lenient: bool = False
    """It is set by `--fail-on none`."""

    def of_case(self, case: CaseResult) -> Exit:
        """Returns the exit code for a case's verdict, and for findings that say that something was not checked."""
        return first_that_applies([self.of_verdict(case), _of_gaps(case)])

    def of_verdict(self, case: CaseResult) -> Exit:
        """Returns the exit code for the verdict and for the findings that `--fail-on` names.

        A case that could not be judged has no verdict, and exits 2.
        """
        if case.verdict is None:
            return Exit.USAGE
        if self.fail_on & {str(case.verdict), *(str(finding.kind) for finding in case.findings)}:
            return Exit.BROKEN
        if self.lenient or case.verdict is case.expected:
            return Exit.OK
        missing = case.verdict is Verdict.UNAVAILABLE and case.asked_by_name
        if case.verdict in (Verdict.BROKEN, Verdict.UNVERIFIABLE) or missing:
            return Exit.BROKEN
        return Exit.SLOW if case.verdict is Verdict.SLOW else Exit.OK

    def of_change(self, change: Change) -> Exit:
        """Returns the exit code for one change between two results."""
        if change.change == Kind.NOT_JUDGED:
            return Exit.USAGE
        if self.lenient or not change.current:
            return Exit.OK
        named = change.change in self.fail_on or (change.change == Shift.SLOWER and Verdict.SLOW in self.fail_on)
        if named or change.change in FAILING_CHANGES:
            return Exit.BROKEN
        return Exit.SLOW if change.change == Shift.SLOWER else Exit.OK

    def of_row(self, case: CaseResult, result: Result) -> Exit:
        """Returns a row's exit code. In a command that asks what changed, an already broken case fails nothing."""
        if result.command is Command.TUNE:
            return self._of_tuned(case, result)
        if result.command.is_a_night or result.accepted or case.verdict is None:
            return self.of_case(case)
        noted = {finding.kind for finding in case.findings if finding.kind in ABOUT_THE_MEASUREMENT}
        if self.fail_on & {*noted, case.verdict}:
            return Exit.BROKEN
        return _of_gaps(case, excused=Kind.INCOMPLETE if result.single_night else None)

    def can_win_tuning(self, case: CaseResult) -> bool:
        """Tells whether `tune` may pick the case as its winner."""
        is_late = any(finding.kind in (Kind.OVER_P99, Kind.STARTUP) for finding in case.findings)
        return case.format != EAGER and not is_late and self.of_verdict(case) in (Exit.OK, Exit.SLOW)

    def _of_tuned(self, case: CaseResult, result: Result) -> Exit:
        """Returns the exit code for a row of `tune`. If there is a winner, the other cases fail nothing."""
        if result.best is not None:
            if case.id != result.best:
                return Exit.OK
            if case.verdict is None:
                return Exit.USAGE
            return self.of_case(case) if self.can_win_tuning(case) else Exit.BROKEN
        # A case that may win has not won only because it could not be timed.
        if case.verdict is None or (case.verdict in RIGHT_VERDICTS and self.can_win_tuning(case)):
            return Exit.USAGE
        return Exit.OK if self.lenient or (case.format == EAGER and len(result.cases) > 1) else Exit.BROKEN

    def of_result(self, result: Result) -> Exit:
        """Returns the exit code for a whole result. A run that judged no case never passes."""
        cases = [*result.cases, *(case for release in result.releases if not result.accepted for case in release.cases)]
        rows = [self.of_row(case, result) for case in cases] or [Exit.USAGE]
        return first_that_applies([*rows, *map(self.of_change, result.changes or ())])


def _of_gaps(case: CaseResult, excused: Kind | None = None) -> Exit:
    """Returns USAGE if the case has an unwaived finding that leaves its verdict incomplete, and otherwise OK."""
    return (
        Exit.USAGE
        if any(finding.kind in GAPS and finding.kind != excused and not finding.waived for finding in case.findings)
        else Exit.OK
    )


def parse_gate(lists: Iterable[str]) -> Gate:
    words = {word.strip().lower().replace("-", "_") for text in lists for word in text.split(",")} - {""}
    known = [*(str(verdict) for verdict in Verdict if verdict is not Verdict.OK), *map(str, Kind)]
    if "none" in words and len(words) > 1:
        raise UsageError("--fail-on none stands alone. Leave out `none`, or the rest.")
    for word in sorted(words - {"none", *known}):
        raise UsageError(
            f"--fail-on does not know {word!r}.{suggestion(word, known)} It takes none, or any of {', '.join(known)}."
        )
    words |= {str(Kind.DEVICE_MEMORY)} if Kind.MEMORY in words else set()
    words |= {str(Kind.SHORT_SOAK)} if Kind.INCOMPLETE in words else set()
    words |= {str(Kind.HAZARDS_UNTRIED)} if Kind.HAZARD in words else set()
    return Gate(frozenset(words - {"none"}), lenient="none" in words)
