"""Builds the `incomplete` findings, which report what should have been compared or merged but was not."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from vitbench.records.finding import Finding, Kind
from vitbench.records.result import CaseResult, Result
from vitbench.records.words import listed

_SHARDS_NAMED = 8


def finding(message: str, remedy: str) -> Finding:
    return Finding(Kind.INCOMPLETE, message, remedy)


def untimed(side: str) -> Finding:
    return finding(f"Speed is not compared, because {side} did not time it.", "Run both sides without --parity-only.")


def incomparable(why: str, remedy: str) -> Finding:
    return finding(f"Speed is not compared, because {why}.", remedy)


def lacking_shards(whole: str, missing: Sequence[str]) -> Finding:
    return finding(
        f"{whole} lacks shard{'s' * (len(missing) > 1)} {listed(missing, _SHARDS_NAMED)}.",
        "Run the missing shards. `vitbench report` merges all of them into one result.",
    )


def unreadable(files: Sequence[str]) -> Finding:
    return finding(
        f"A night that was needed for the comparison cannot be read: {', '.join(files)}.",
        "Restore that file, or delete it.",
    )


def marked(result: Result, of_all: Iterable[Finding] = (), by_id: Mapping[str, Finding] | None = None) -> Result:
    """Returns the result with `of_all` added to every case's findings, and `by_id` to those of the named cases."""
    shared, per_case = tuple(of_all), by_id or {}

    def mark(case: CaseResult) -> CaseResult:
        added = [*shared, *([per_case[case.id]] if case.id in per_case else [])]
        return replace(case, findings=(*case.findings, *(new for new in added if new not in case.findings)))

    return replace(result, cases=tuple(map(mark, result.cases)))
