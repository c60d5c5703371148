"""Reports what a file does with inputs outside its promise."""

from collections.abc import Sequence

from vitbench.core.parity.standard import Standard
from vitbench.records.errors import Cause, Failure
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Check
from vitbench.records.limits import CLEARLY_WRONG_HAZARD_FACTOR

_WRONG, _CRASHES = "It returns wrong numbers, with no error, for {}.", "It crashes or hangs on {}."
_UNGUARDED, _RIGHT, _REFUSES = "It accepts {}, which the model rejects.", "It is right on {}.", "It refuses {}."
_REMEDY = (
    "Where it is called, check each input's shape, dtype and range, and make it contiguous. "
    "The load.py that `vitbench ship` writes sees to all of that but the range."
)


_NO_NOISE = Failure(Cause.MACHINE, "The noise on it could not be measured.")


def needs_more_noise(standard: Standard, check: Check) -> bool:
    """Returns whether this call is so little beyond its provisional limit that more noise could clear it."""
    if check.failure is not None or not standard.probe_of(check).due:
        return False
    return standard.assess(check).needs_more_noise and standard.excess(check) < CLEARLY_WRONG_HAZARD_FACTOR


def findings(standard: Standard, checks: Sequence[Check], cut_short: Failure | None) -> list[Finding]:
    """Reports the hazard inputs that the file mishandled, and those on which it could not be tried."""
    labels: dict[str, list[str]] = {}
    untried = [("inputs that it was not exported for", cut_short)] if cut_short else []
    for check in checks:
        if check.failure is not None and check.failure.cause.blameless:
            untried.append((standard.probe_of(check).label, check.failure))
        elif needs_more_noise(standard, check):
            untried.append((standard.probe_of(check).label, _NO_NOISE))
        else:
            labels.setdefault(_behaviour(standard, check), []).append(standard.probe_of(check).label)

    def describe(*behaviours: str) -> str:
        return " ".join(template.format(", ".join(labels[template])) for template in behaviours if template in labels)

    bad = describe(_WRONG, _CRASHES, _UNGUARDED)
    message = f"It was tried on inputs that it was not exported for. {bad} {describe(_RIGHT, _REFUSES)}".strip()
    return [
        *([Finding(Kind.HAZARD, message, _REMEDY)] if bad else []),
        *(
            Finding(Kind.HAZARDS_UNTRIED, f"It could not be tried on {what}: {why.reason}", why.remedy or "Run again.")
            for what, why in untried
        ),
    ]


def _behaviour(standard: Standard, check: Check) -> str:
    """Returns the message template for what the file did on one hazard input."""
    if check.failure is not None:
        return _REFUSES if check.failure.cause is Cause.RAISED else _CRASHES
    if not standard.probe_of(check).due:
        return _UNGUARDED
    assessment = standard.assess(check)
    return _WRONG if assessment.is_wrong or assessment.needs_more_noise else _RIGHT
