"""What an artifact does with inputs that it was not exported for."""

from collections.abc import Sequence

from vitbench.judge.bounds import beyond
from vitbench.judge.parity import Rule
from vitbench.records.errors import Cause
from vitbench.records.finding import Finding, Kind
from vitbench.records.formats import Format
from vitbench.records.launch import Check

# Eager's own error is not known at these shapes.
_LEEWAY = 3
_WRONG, _CRASHES, _UNGUARDED = "is silently wrong on", "crashes or hangs on", "answers where eager refuses, on"
_RIGHT, _REFUSES = "is right on", "refuses"


def hazard(rule: Rule, checks: Sequence[Check], format: Format) -> Finding | None:
    labels: dict[str, list[str]] = {}
    for check in checks:
        if (behaviour := _behaviour(rule, check)) is not None:
            labels.setdefault(behaviour, []).append(rule.survey.hazards[check.probe].label)

    def told(*behaviours: str) -> str:
        return "; ".join(
            f"{behaviour} {', '.join(labels[behaviour])}" for behaviour in behaviours if behaviour in labels
        )

    if not (bad := told(_WRONG, _CRASHES, _UNGUARDED)):
        return None
    good = told(_RIGHT, _REFUSES)
    remedy = "Check the shape and dtype of inputs where it is called, and make them contiguous."
    if format is Format.AOTI:
        remedy += " AOTI_RUNTIME_CHECK_INPUTS=1 makes the package do so."
    return Finding(
        Kind.HAZARD, f"Given inputs that it was not exported for, it {bad}." + (f" It {good}." if good else ""), remedy
    )


def _behaviour(rule: Rule, check: Check) -> str | None:
    if check.failure is not None:
        if check.failure.cause.blameless:
            return None
        return _REFUSES if check.failure.cause is Cause.RAISED else _CRASHES
    if not rule.survey.hazards[check.probe].eager_answers:
        return _UNGUARDED
    if len(check.outputs) != len(rule.bounds):
        return _WRONG
    pairs = zip(rule.bounds, check.outputs, strict=True)
    return (
        _WRONG if any(out.distance is None or beyond(bound, out.distance, _LEEWAY) for bound, out in pairs) else _RIGHT
    )
