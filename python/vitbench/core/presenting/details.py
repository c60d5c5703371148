"""The table that follows a timed reference's main table: tail latencies, start-up times and resource costs."""

from collections.abc import Callable, Sequence
from typing import Any

from vitbench.core.presenting import wording
from vitbench.records.result import CaseResult, Latency

_LATENCY_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "p90": ("p90_us", wording.duration),
    "p99": ("p99_us", wording.duration),
    "device": ("device_us", wording.duration),
    "enqueue": ("enqueue_us", wording.duration),
    "graph gains": ("graph_gain", "{:.2f}×".format),
    "TFLOP/s": ("tflops_per_second", "{:.3g}".format),
    "J/image": ("joules_per_image", "{:.3g}".format),
}
_CASE_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "load": ("load_us", wording.duration),
    "first call": ("first_call_us", wording.duration),
    "steady after": ("calls_until_steady", str),
    "start-up": ("startup_us", wording.duration),
    "a call adds": ("call_bytes", wording.megabytes),
    "GPU memory": ("peak_device_bytes", wording.megabytes),
    "host memory": ("peak_host_bytes", wording.megabytes),
    "compiling": ("compile_seconds", "{:.1f} s".format),
    "export": ("export_seconds", "{:.1f} s".format),
    "file": ("artifact_bytes", wording.megabytes),
}


def table(cases: Sequence[CaseResult]) -> list[list[str]]:
    """Returns the header and a row for each timed case, without empty columns. It is empty if nothing was timed."""
    rows = [_row(case, case.latency) for case in cases if case.latency]
    columns = [column for column in zip(["", *_LATENCY_COLUMNS, *_CASE_COLUMNS], *rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)] if len(columns) > 1 else []


def _row(case: CaseResult, latency: Latency) -> list[str]:
    figures = [(getattr(latency, key), formatter) for key, formatter in _LATENCY_COLUMNS.values()]
    figures += [(getattr(case, key), formatter) for key, formatter in _CASE_COLUMNS.values()]
    return [wording.target(case), *("" if value is None else formatter(value) for value, formatter in figures)]


def notes(cases: Sequence[CaseResult]) -> list[str]:
    """Returns a line for each case that was timed at its largest shape, and one for each set of runtime settings."""
    lines, by_settings = [], dict[str, dict[str, None]]()
    for case, latency in ((case, case.latency) for case in cases if case.latency):
        if latency.settings:
            by_settings.setdefault(latency.settings, {})[wording.name(case)] = None
        for largest in latency.largest:
            if not (largest.speedup and largest.median_us):
                continue
            line = f"At {largest.shape}, {wording.name(case)} takes {wording.duration(largest.median_us)}, which is "
            line += f"{largest.speedup:.2f}× eager's speed."
            if largest.call_bytes is not None and largest.eager_call_bytes is not None:
                added, by_eager = map(wording.megabytes, (largest.call_bytes, largest.eager_call_bytes))
                line += f" A call adds {added}, and eager's {by_eager}."
            lines.append(line)
    return lines + [f"Timed with {settings}: {', '.join(names)}." for settings, names in by_settings.items()]
