"""The table of a reference under load."""

from collections.abc import Sequence

from vitbench.core.presenting import wording
from vitbench.core.presenting.charts import Scale
from vitbench.records.result import CaseResult, Serving

_COLUMNS = ("callers", "calls", "wrong", "images/s", "vs 1 caller", "p99", "p99 of 1 caller", "growth a call")


def served(cases: Sequence[CaseResult]) -> list[tuple[CaseResult, Serving]]:
    return [(case, case.serving) for case in cases if case.serving]


def table(cases: Sequence[CaseResult]) -> list[list[str]]:
    """Returns a header and one row per case, without empty columns. It is empty if no case ran under load."""
    rows = [[name(case, cases), *cells(serving)] for case, serving in served(cases)]
    columns = [column for column in zip(["under load", *_COLUMNS], *rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def name(case: CaseResult, cases: Sequence[CaseResult]) -> str:
    """Labels a case by its format, and adds its route or file if another case has the same label."""
    is_alone = sum(wording.target(other) == wording.target(case) for other in cases) == 1
    return wording.target(case) if is_alone else f"{case.format} {case.route or case.artifact or ''}"


def cells(serving: Serving) -> list[str]:
    """Formats one cell for each of `_COLUMNS`."""
    rate, single = serving.images_per_second, serving.single_images_per_second
    several, growth = serving.callers > 1, serving.growth_bytes_per_call
    return [
        str(serving.callers),
        f"{serving.calls:,}",
        "unchecked" if serving.wrong_calls is None else f"{serving.wrong_calls:,}",
        "" if rate is None else f"{rate:,.{0 if rate >= 100 else 1}f}",
        f"{rate / single:.2f}×" if several and rate and single else "",
        wording.duration(serving.p99_us) if serving.p99_us else "",
        wording.duration(serving.single_p99_us) if several and serving.single_p99_us else "",
        f"{growth:,.0f} B" if serving.soaked and growth is not None else "",
    ]


def notes(cases: Sequence[CaseResult]) -> list[str]:
    """Returns notes on why callers wait for each other: the GIL, or too few cores."""
    several = [(case, serving) for case, serving in served(cases) if serving.callers > 1]
    sentences = []
    if in_python := dict.fromkeys(str(case.format) for case, serving in several if serving.shares_the_gil):
        sentences.append(f"Callers of {', '.join(in_python)} take turns at Python's GIL, except while a kernel runs.")
    for _, serving in several[:1]:
        if serving.cores and serving.callers > serving.cores:
            sentences.append(f"{serving.callers} callers share {serving.cores} core{'s' if serving.cores > 1 else ''}.")
    return sentences


def scales(cases: Sequence[CaseResult]) -> tuple[Scale, Scale]:
    """Returns the chart scales for throughput and for p99 latency."""
    all_served = [serving for _, serving in served(cases)]
    rates = (rate for load in all_served for rate in (load.images_per_second, load.single_images_per_second))
    tails = (tail for load in all_served for tail in (load.p99_us, load.single_p99_us))
    return Scale.over(rates, 1.5), Scale.over(tails, 1.5)
