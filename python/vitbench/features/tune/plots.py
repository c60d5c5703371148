"""`tune`'s plots: speed against error, and images a second against the p99."""

from collections.abc import Sequence

from vitbench.core.presenting import wording
from vitbench.core.presenting.plots import LEAST_DISTANCE, Plot, PlotAxis, Point, lay_out_plot, share_axis
from vitbench.core.speed.ranking import speedup_of
from vitbench.records.result import CaseResult, Result
from vitbench.records.words import Verdict

_SPEED = PlotAxis("speed against eager", "{:g}×".format, 1.6, always=1.0)


def plot(cases: Sequence[CaseResult], best: str | None = None) -> Plot | None:
    axis, limit, distances = _error_axis(cases)
    points = [
        Point(
            wording.target(case),
            _tone(case, best),
            max(distances[case.id], LEAST_DISTANCE),
            speedup_of(case),
            case.latency.speedup_interval if case.latency else None,
        )
        for case in cases
        if speedup_of(case) and case.id in distances
    ]
    return lay_out_plot("speed against error", points, axis, _SPEED, limit)


def throughput_plot(result: Result) -> Plot | None:
    """Plots images per second against the p99, if there are several batch sizes or a p99 limit."""
    if result.max_p99_us is None and len({case.batch for case in result.cases}) < 2:
        return None
    points = [
        Point(
            f"{wording.target(case)}, batch {case.batch}",
            _tone(case, result.best),
            latency.p99_us,
            latency.images_per_second,
        )
        for case in result.cases
        if (latency := case.latency) and latency.p99_us and latency.images_per_second
    ]
    limit = f"limit {wording.duration(result.max_p99_us)}" if result.max_p99_us else ""
    tail = PlotAxis("p99 of a call", wording.duration, 3, result.max_p99_us)
    return lay_out_plot("images a second against p99", points, tail, PlotAxis("images/s", "{:,g}".format, 1.6), limit)


def _tone(case: CaseResult, best: str | None) -> str:
    return "good" if case.id == best else "" if case.verdict in (Verdict.OK, Verdict.SLOW) else "bad"


def _error_axis(cases: Sequence[CaseResult]) -> tuple[PlotAxis, str, dict[str, float]]:
    """Returns the error axis (in the budget's unit, or else the parity rule's), its limit's label and errors by id."""
    known = {case.id: case.parity for case in cases if case.parity}
    losses = [parity.loss for parity in known.values() if parity.loss]
    if least := next((loss.min_cosine for loss in losses if loss.min_cosine), None):
        distances = {id: 1 - parity.cosine for id, parity in known.items() if parity.cosine is not None}
        return share_axis("cosine with eager, on the worst image", least), f"budget {least}", distances
    if least := next((loss.min_top1 for loss in losses if loss.min_top1), None):
        distances = {id: 1 - parity.top1_agreement for id, parity in known.items() if parity.top1_agreement is not None}
        return share_axis("share that keeps eager's top class", least), f"budget {least}", distances
    allowed = max((parity.allowed for parity in known.values() if parity.allowed), default=None)
    distances = {id: parity.error for id, parity in known.items() if parity.error is not None}
    return PlotAxis("error", wording.error, 100, allowed), "allowed", distances
