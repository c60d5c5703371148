"""A sweep's table, with one row per reference and one column per format."""

from vitbench.core.presenting import wording
from vitbench.records.case import size_text
from vitbench.records.finding import Kind
from vitbench.records.result import CaseResult, Result


def table(result: Result) -> list[list[str]]:
    """Returns the header, and then one row per reference with a cell for each format."""
    targets = list(dict.fromkeys(map(wording.target, result.cases)))
    rows = [["model", "setting", *targets]]
    for cases in wording.by_reference(result.cases):
        cells, first = {wording.target(case): _cell(case) for case in cases}, cases[0]
        setting = [first.device, first.precision, f"b{first.batch}", size_text(first.size), first.options]
        rows.append([first.model, " ".join(filter(None, setting)), *(cells.get(target, "") for target in targets)])
    return rows


def _cell(case: CaseResult) -> str:
    parts, latency = [wording.verdict(case)], case.latency
    if latency and latency.median_us:
        is_baseline = case.route is None or latency.speedup is None
        parts.append(wording.duration(latency.median_us) if is_baseline else f"{latency.speedup:.2f}×")
    if any(finding.kind == Kind.FALLBACK for finding in case.findings):
        parts.append(f"by {case.route}")
    return " ".join(parts)
