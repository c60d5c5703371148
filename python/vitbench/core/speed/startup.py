"""Judges a file's start-up: the time from opening it to the end of its first call at steady speed."""

from vitbench.core.findings.decision import PASSED, Decision
from vitbench.formats import FORMATS
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Observation
from vitbench.records.words import Verdict


def _launch(evidence: Evidence) -> Observation | None:
    """Returns the launch that loaded the case as its users do. Eager has none, because its load builds the model.

    Later launches would not do, since they find libraries imported and caches filled.
    """
    if evidence.case.is_eager:
        return None
    return evidence.python_start if FORMATS[evidence.file_format].python_loader else next(iter(evidence.launches), None)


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
