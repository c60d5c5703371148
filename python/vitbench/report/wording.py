"""How every report spells a figure, a heading and a verdict."""

from collections import Counter
from collections.abc import Iterable, Sequence

from vitbench.records.case import size_text
from vitbench.records.finding import Finding, Kind
from vitbench.records.formats import Format
from vitbench.records.result import CaseResult, Environment
from vitbench.records.words import Verdict, Weights

COLUMNS = ("format", "route", "latency", "vs eager", "images/s", "error / allowed", "verdict")
_WEIGHTS = {Weights.OWN: "its own weights", Weights.FILE: "weights from a file"}


def duration(microseconds: float) -> str:
    value, unit = next(
        ((microseconds / size, unit) for size, unit in ((1e6, "s"), (1e3, "ms")) if microseconds >= size),
        (microseconds, "µs"),
    )
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"


def error(value: float | None) -> str:
    return "" if value is None else "0" if value == 0 else f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e")


def verdict(case: CaseResult) -> str:
    if case.verdict is None:
        return "not judged"
    unsettled = case.verdict is Verdict.OK and any(finding.kind is Kind.INCONCLUSIVE for finding in case.findings)
    expected = case.verdict is case.expected and case.verdict is not Verdict.OK
    return f"{case.verdict}{'?' if unsettled else ''}{' (expected)' if expected else ''}"


def by_reference(cases: Iterable[CaseResult]) -> list[list[CaseResult]]:
    groups: dict[object, list[CaseResult]] = {}
    for case in cases:
        groups.setdefault((case.model, case.device, case.precision, case.batch, case.size, case.variant), []).append(
            case
        )
    return list(groups.values())


def heading(case: CaseResult, environment: Environment) -> str:
    device = environment.device_name if case.device != "cpu" and environment.gpu else case.device
    weights = _WEIGHTS.get(case.weights, f"{case.weights} weights") if case.weights else None
    parts = [case.model, device, case.precision, f"batch {case.batch}", size_text(case.size), weights, case.options]
    return " · ".join(str(part) for part in parts if part)


def fastest(cases: Sequence[CaseResult]) -> CaseResult | None:
    """Among those that are right."""
    speedups = {case.id: case.latency.speedup for case in cases if case.latency and case.latency.speedup}
    right = [case for case in cases if case.verdict in (Verdict.OK, Verdict.SLOW) and case.id in speedups]
    return max(right, key=lambda case: speedups[case.id]) if len(right) > 1 else None


def cells(case: CaseResult) -> list[str]:
    """One for each of `COLUMNS`."""
    latency, parity = case.latency, case.parity
    timing = ["", "", ""]
    if latency is not None:
        spread = "" if latency.spread_percent is None else f" ±{latency.spread_percent:.1f}%"
        rate = latency.images_per_second
        timing = [
            duration(latency.median_us) + spread,
            "" if latency.speedup is None else f"{latency.speedup:.2f}×",
            "" if rate is None else f"{rate:,.{0 if rate >= 100 else 1}f}",
        ]
    errors = [] if parity is None else [parity.error] if case.format is Format.EAGER else [parity.error, parity.allowed]
    route = f"{case.route} (pinned)" if case.pinned else case.route or case.artifact or ""
    return [str(case.format), route, *timing, " / ".join(map(error, errors)), verdict(case)]


def shared_findings(cases: Iterable[CaseResult]) -> dict[Finding, list[CaseResult]]:
    """Each finding once, with the cases that have it. Those of cases that failed come first."""
    found: dict[Finding, list[CaseResult]] = {}
    for case in sorted(cases, key=lambda case: case.verdict is Verdict.OK):
        for finding in case.findings:
            found.setdefault(finding, []).append(case)
    return found


def tally(cases: Iterable[CaseResult]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(map(verdict, cases)).most_common())


def setting(environment: Environment) -> str:
    threads = environment.threads and f"{environment.threads} thread{'s' if environment.threads > 1 else ''}"
    parts = [
        environment.torch and f"torch {environment.torch}",
        environment.python and f"Python {environment.python}",
        environment.device_name,
        environment.driver and f"driver {environment.driver}",
        threads,
    ]
    return " · ".join(str(part) for part in parts if part)
