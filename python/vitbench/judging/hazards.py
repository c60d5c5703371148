"""What an artifact does with inputs that it was not exported for."""

from collections.abc import Sequence

from vitbench.formats import FORMATS
from vitbench.judging.bounds import beyond
from vitbench.judging.parity import Rule
from vitbench.records.case import Case
from vitbench.records.errors import Cause, Failure
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Check
from vitbench.records.manifest import RAW_PIXELS

# Eager's own error is not known at these shapes.
LEEWAY = 3
_WRONG, _CRASHES = "It returns wrong numbers, with no error, for {}.", "It crashes or hangs on {}."
_UNGUARDED, _RIGHT, _REFUSES = "It accepts {}, which the model rejects.", "It is right on {}.", "It refuses {}."


def findings(
    rule: Rule, checks: Sequence[Check], cut_short: Failure | None, case: Case, file_format: str | None = None
) -> list[Finding]:
    found = [*filter(None, [_hazard(rule, checks, case, file_format or case.target.format)])]
    if cut_short is not None:  # Of this kind, so that `--fail-on hazard` does not pass on what was never tried.
        message = f"Inputs that it was not exported for could not be tried: {cut_short.reason}"
        found.append(Finding(Kind.HAZARD, message, cut_short.remedy or "Run again."))
    for check in checks:
        if check.failure is not None and check.failure.cause.blameless:
            message = f"It could not be tried on {rule.facts.hazards[check.probe].label}: {check.failure.reason}"
            found.append(Finding(Kind.UNCHECKED, message, check.failure.remedy or "Run again."))
    return found


def _hazard(rule: Rule, checks: Sequence[Check], case: Case, file_format: str) -> Finding | None:
    labels: dict[str, list[str]] = {}
    for check in checks:
        if (behaviour := _behaviour(rule, check)) is not None:
            labels.setdefault(behaviour, []).append(rule.facts.hazards[check.probe].label)

    def told(*behaviours: str) -> str:
        return " ".join(each.format(", ".join(labels[each])) for each in behaviours if each in labels)

    if not (bad := told(_WRONG, _CRASHES, _UNGUARDED)):
        return None
    remedy = "Where it is called, check each input's shape and dtype, and make it contiguous."
    # With a free batch, the package's own check refuses a batch of 1, which the package answers rightly.
    batches = case.reference.dynamic.batch
    free_batch = batches[0] == 1 if batches else any(label.startswith("batch") for label in labels.get(_RIGHT, ()))
    if (own_check := FORMATS[file_format].input_check) is not None and not free_batch:
        remedy += f" {own_check.variable}=1 makes the package refuse such inputs."
    if RAW_PIXELS in labels.get(_WRONG, ()):
        remedy += " Normalise the pixels first: the file has fixed what the model decides from their range."
    return Finding(
        Kind.HAZARD,
        f"It was tried on inputs that it was not exported for. {bad} {told(_RIGHT, _REFUSES)}".strip(),
        remedy,
    )


def _behaviour(rule: Rule, check: Check) -> str | None:
    if check.failure is not None:
        if check.failure.cause.blameless:
            return None
        return _REFUSES if check.failure.cause is Cause.RAISED else _CRASHES
    if not rule.facts.hazards[check.probe].eager_answers:
        return _UNGUARDED
    if len(check.outputs) != len(rule.bounds):
        return _WRONG
    pairs = zip(rule.bounds, check.outputs, strict=True)
    leeway = LEEWAY * rule.facts.hazards[check.probe].sensitivity
    return (
        _WRONG if any(out.distance is None or beyond(bound, out.distance, leeway) for bound, out in pairs) else _RIGHT
    )
