"""`tune`'s plots: speed against error, and images a second against the p99."""

from collections.abc import Sequence

from vitbench.core.presenting import wording
from vitbench.core.presenting.plots import LEAST_DISTANCE, Plot, PlotAxis, Point, lay_out_plot, share_axis
from vitbench.core.speed.ranking import speedup_of
from vitbench.records.case import Budget
from vitbench.records.result import CaseResult, Loss, Result
from vitbench.records.words import RIGHT_VERDICTS

_SPEED = PlotAxis("speed against eager", "{:g}×".format, 1.6, always=1.0)


def plot(cases: Sequence[CaseResult], best: str | None = None, budget: Budget | None = None) -> Plot | None:
    axis, limit, distances = _error_axis(cases, budget or _budget_in(cases))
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
    return "good" if case.id == best else "" if case.verdict in RIGHT_VERDICTS else "bad"


def _budget_in(cases: Sequence[CaseResult]) -> Budget:
    """Reads the budget from the cases of a result that does not hold it."""
    drop = next((case.accuracy.max_drop for case in cases if case.accuracy and case.accuracy.max_drop), None)
    loss = next((case.parity.loss for case in cases if case.parity and case.parity.loss), Loss(0))
    return Budget(loss.min_cosine, loss.min_top1, None if drop is None else 100 * drop)


def _error_axis(cases: Sequence[CaseResult], budget: Budget) -> tuple[PlotAxis, str, dict[str, float]]:
    """Returns the error axis (in the budget's unit, or else the parity rule's), its limit's label and errors by id."""
    known = {case.id: case.parity for case in cases if case.parity}
    if points := budget.max_accuracy_drop:
        # The verdict goes by the far end of the interval, so that is what is drawn against the budget.
        scored = {case.id: case.accuracy for case in cases if case.accuracy}
        distances = {id: max(100 * accuracy.drop_interval[1], points / 30) for id, accuracy in scored.items()}
        axis = PlotAxis("points of accuracy lost, at most", "{:g}".format, 30, points)
        return axis, f"budget {points:g} point{'s' * (points != 1)}", distances
    if least := budget.min_cosine:
        distances = {id: 1 - parity.cosine for id, parity in known.items() if parity.cosine is not None}
        return share_axis("cosine with eager, on the worst image", least), f"budget {least}", distances
    if least := budget.min_top1:
        distances = {id: 1 - parity.top1_agreement for id, parity in known.items() if parity.top1_agreement is not None}
        return share_axis("share that keeps eager's top class", least), f"budget {least}", distances
    allowed = max((parity.allowed for parity in known.values() if parity.allowed), default=None)
    distances = {id: parity.error for id, parity in known.items() if parity.error is not None}
    return PlotAxis("error", wording.error, 100, allowed), "allowed", distances
