"""The `incomplete` findings: what was to be compared or merged, and was not."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from vitbench.records.finding import Finding, Kind
from vitbench.records.result import CaseResult, Result
from vitbench.records.words import listed
from vitbench.trends import model_checks
from vitbench.trends.nights import CaseSummary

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
    """With these findings added to its cases."""
    shared, own = tuple(of_all), by_id or {}

    def mark(case: CaseResult) -> CaseResult:
        added = [*shared, *([own[case.id]] if case.id in own else [])]
        return replace(case, findings=(*case.findings, *(each for each in added if each not in case.findings)))

    return replace(result, cases=tuple(map(mark, result.cases)))


def unmarked(case: CaseResult) -> CaseResult:
    """What a night's own `--baseline` left out says nothing of a later comparison."""
    findings = tuple(each for each in case.findings if each.kind != Kind.INCOMPLETE)
    checks = tuple(item for item in case.checks if item.topic not in model_checks.TOPICS)
    return replace(case, findings=findings, checks=checks)


def across_releases(result: Result, to_accept: str = "") -> Result:
    """Speeds are held against the first release only, so a case that was not timed there has none to compare."""
    first, *later = result.releases
    if not later:
        result = marked(result, [finding("There is one release, so nothing was compared.", "Name two or more.")])
    by_id, of_the_models = {}, {}
    for case in result.cases:
        seen = [(each, CaseSummary.of(own)) for each in result.releases for own in each.cases if own.id == case.id]
        right = [(release, summary) for release, summary in seen if summary.is_right]
        of_the_models[case.id] = model_checks.worst(model_checks.of_a_pair(seen[0][1], new) for _, new in seen[1:])
        if len(right) < 2 or not any(summary.is_timed for _, summary in right):
            continue
        if right[0][0] is not first:
            remedy = f"Leave out the releases before {right[0][0].label}."
            by_id[case.id] = incomparable(f"it does not work on {first.label}, the first release", remedy)
        elif apart := [release.label for release, _ in right[1:] if case.id not in release.ratios]:
            why = f"it was not timed on {', '.join(apart)} beside {first.label}"
            by_id[case.id] = incomparable(why, "Free some memory, or use a smaller batch.")
    result = model_checks.marked(marked(result, by_id=by_id), of_the_models, to_accept)
    return replace(result, releases=(*result.releases[:-1], replace(result.releases[-1], cases=result.cases)))
