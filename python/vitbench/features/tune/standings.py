"""`tune`'s table: the cases in the order of their speed."""

from collections.abc import Sequence

from vitbench.core.presenting import wording
from vitbench.core.speed import ranking
from vitbench.records.finding import Kind
from vitbench.records.gate import Gate
from vitbench.records.result import CaseResult

RIGHT_ALIGNED = ("vs eager", "images/s", "p99", "load", "memory", "file")
_HEADER = (
    "rank",
    "case",
    "latency",
    "vs eager",
    "90% interval",
    "images/s",
    "p99",
    "error / allowed",
    "load",
    "memory",
    "file",
    "verdict",
)


def table(cases: Sequence[CaseResult], gate: Gate) -> list[list[str]]:
    """Returns the header and one row per case. Cases that can win come first, and tied cases share a rank."""
    rows: list[list[str]] = []
    ranks = ranking.ranks(filter(gate.can_win_tuning, cases))
    for tied in ranks:
        rank = f"{len(rows) + 1}{' (tie)' if len(tied) > 1 else ''}"
        rows += [[rank, *_cells(case)] for case in tied]
    ranked = {case.id for tied in ranks for case in tied}
    others = sorted((case for case in cases if case.id not in ranked), key=ranking.speedup_of, reverse=True)
    return [list(_HEADER), *rows, *(["", *_cells(case)] for case in others)]


def _cells(case: CaseResult) -> list[str]:
    cells = dict(zip(wording.COLUMNS, wording.cells(case), strict=True))
    interval = case.latency and case.latency.speedup_interval
    memory = case.peak_host_bytes if case.device == "cpu" else case.peak_device_bytes
    return [
        wording.target(case),
        cells["latency"],
        cells["vs eager"],
        f"{interval[0]:.2f} to {interval[1]:.2f}" if interval else "",
        cells["images/s"],
        _p99(case),
        cells["error / allowed"],
        wording.duration(case.load_us) if case.load_us else "",
        wording.megabytes(memory) if memory else "",
        wording.megabytes(case.artifact_bytes) if case.artifact_bytes else "",
        cells["verdict"],
    ]


def _p99(case: CaseResult) -> str:
    """Formats the p99 with the number of calls that it is based on."""
    if case.latency is None or case.latency.p99_us is None:
        return ""
    over = ", over" if any(finding.kind == Kind.OVER_P99 for finding in case.findings) else ""
    calls = case.latency.p99_calls or case.latency.samples
    return f"{wording.duration(case.latency.p99_us)} ({calls:,} calls){over}"
