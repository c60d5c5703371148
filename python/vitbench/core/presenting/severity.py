"""The order in which every report lists findings, with the worst first."""

from collections.abc import Iterable

from vitbench.records.finding import GAPS, Finding, Kind

# A file that is silently wrong does more harm than one that fails loudly, and that more than one that is slow.
_WORST_FIRST: tuple[str, ...] = (
    *(Kind.OVERFLOW, Kind.WRONG_OUTPUT, Kind.RACE, Kind.OVER_BUDGET, Kind.REUSES_OUTPUT, Kind.CHANGES_INPUT, Kind.LEAK),
    *(Kind.CRASHED, Kind.CALL_FAILED, Kind.TIMED_OUT, Kind.LOAD_FAILED, Kind.EXPORT_FAILED, Kind.ALTERED),
    *(Kind.EAGER_FAILED, Kind.EAGER_NONFINITE, Kind.UNREPEATABLE, Kind.BLIND_OUTPUT, Kind.NOT_JUDGED),
    *(Kind.CLASS_ORDER, Kind.EAGER_NEAR_CHANCE, Kind.TOO_FEW_IMAGES),
    *GAPS,
    *(
        Kind.SLOWER,
        Kind.STARTUP,
        Kind.CALL_MEMORY,
        Kind.HAZARD,
        Kind.LOSSY_BY_DEFAULT,
        Kind.EAGER_UNDER_LOAD,
        Kind.UNSOUND_DRAFT,
        Kind.UNCHECKED,
        Kind.HAZARDS_UNTRIED,
        Kind.INPUTS_LEFT_OUT,
    ),
    *(Kind.REMOVED_API, Kind.INCONCLUSIVE, Kind.LOSSY),
)


def rank(finding: Finding) -> int:
    """Returns a sort key that puts the worst findings first. Notes, such as a fallback, tie for last."""
    return _WORST_FIRST.index(finding.kind) if finding.kind in _WORST_FIRST else len(_WORST_FIRST)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=rank)
