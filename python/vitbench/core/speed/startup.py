"""Judges a file's start-up: the time from opening it to the end of its first call at steady speed."""

from vitbench.core.findings.decision import PASSED, Decision
from vitbench.formats import FORMATS
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Observation
from vitbench.records.words import Verdict


def _launch(evidence: Evidence) -> Observation | None:
    """Returns a typical launch that loaded the case as its users do. Eager has none, for its load builds the model."""
    format = FORMATS[evidence.file_format]
    if evidence.case.is_eager or format.python_loader:
        return None if evidence.case.is_eager else evidence.python_start
    # Only the first launch of a format that compiles finds an empty cache.
    cold = evidence.launches[:1] if format.compiles else evidence.launches
    ordered = sorted((launch for launch in cold if launch.startup_us), key=lambda launch: launch.startup_us or 0)
    return ordered[len(ordered) // 2] if ordered else None


def startup_us(evidence: Evidence) -> float | None:
    return launch.startup_us if (launch := _launch(evidence)) else None


def decision(evidence: Evidence) -> Decision | None:
    launch, limit = _launch(evidence), evidence.max_startup_seconds
    if launch is None or launch.startup_us is None or limit is None:
        return None
    if (seconds := launch.startup_us / 1e6) <= limit:
        return PASSED
    loader = FORMATS[evidence.file_format].python_loader
    message = (
        f"It takes {seconds:.3g} s to start, and --max-startup allows {limit:g} s. Loading it"
        f"{f' with {loader} and an empty cache' if loader else ''} takes {(launch.load_us or 0) / 1e6:.3g} s, "
        f"and call {(launch.calls_until_steady or 0) + 1} is the first at steady speed."
    )
    remedy = "Load and call it before the service takes requests, and give a longer limit. Or use another format."
    return Decision(Verdict.SLOW, [Finding(Kind.STARTUP, message, remedy)])
