"""What changed in a case between two results, speed aside."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from vitbench.core.results.nights import CaseSummary
from vitbench.records.finding import Kind
from vitbench.records.limits import ONE_ROUND_ERROR_FACTOR
from vitbench.records.result import Change, Shift
from vitbench.records.words import Verdict, listed


@dataclass(frozen=True)
class Cost:
    name: str
    least_step: float
    """The smallest growth that is reported once it has lasted several nights."""
    least_jump: float
    """The smallest growth that is reported between two results, either of which may be an outlier."""
    is_exact: bool = False
    """Whether the cost has no noise, in which case a decrease between two results is reported too."""


COSTS = {
    Kind.MEMORY: Cost("peak memory", 1.05, 1.1),
    Kind.DEVICE_MEMORY: Cost("peak memory on the GPU", 1.05, 1.1),
    Kind.EXPORT_TIME: Cost("export time", 1.15, 2.0),
    Kind.STARTUP: Cost("start-up time", 1.25, 1.5),
    Kind.ARTIFACT_SIZE: Cost("file's size", 1.03, 1.05),
    Kind.ERROR_GREW: Cost("error", 10.0, 10.0),
    Kind.FLOPS: Cost("count of FLOPs", 1.001, 1.001, is_exact=True),
}
_MESSAGES: dict[str, str] = {
    Kind.REMOVED_API: "torch has removed the public functions that export it, so your own script would fail.",
    Kind.HAZARD: "It now goes wrong, silently or by crashing, on inputs that it was not exported for.",
}


def between(id: str, old: CaseSummary | None, new: CaseSummary | None, since: str | None) -> Iterator[Change]:
    """Yields the changes in a case's presence, verdict and findings. A summary is None where the case is absent."""
    if new is None:
        yield Change(
            id,
            Shift.VANISHED,
            "It is no longer in the result. If it is another suite's, keep each suite's results apart.",
            since=since,
        )
    elif old is None:
        yield Change(id, Shift.NEW, f"It is new, and {new.verdict or 'not judged'}.", since=since)
    elif old.verdict is None or new.verdict is None:
        if new.verdict is not None and not new.is_right and not new.is_expected:
            message = f"It is {new.verdict}, and was not judged before, so nobody knows whether that is new."
            yield Change(id, Kind.NOT_JUDGED, message, since=since)
    elif (old.is_right and not new.is_right) or (new.verdict is Verdict.BROKEN and old.verdict is not Verdict.BROKEN):
        message = (
            f"It was {old.verdict}, and is {new.verdict}{', as expected' if new.is_expected else ''}. {new.reason}"
        )
        yield Change(id, Shift.BROKE, message.strip(), since=since, current=not new.is_expected)
    elif new.is_right and not old.is_right:
        if Kind.EAGER_FAILED not in old.kinds:  # With no model there was no file, which could have been right.
            yield Change(id, Shift.FIXED, f"It was {old.verdict}, and is {new.verdict}.", since=since)
    elif new.is_right:
        if missed := [limit for limit, is_met in new.meets_limit.items() if old.meets_limit.get(limit) and not is_met]:
            message = f"It met its limit on {listed(missed, 3)}, and now misses it."
            yield Change(id, Shift.SLOWER, message, since=since, current=not new.is_expected)
        for kind in new.kinds:
            if kind == Kind.FALLBACK and (kind not in old.kinds or new.route_rank > old.route_rank):
                yield Change(
                    id, kind, f"It took the route {old.route}, and now falls back to {new.route}.", since=since
                )
            elif kind not in old.kinds:
                yield Change(id, kind, _MESSAGES.get(kind, f"It has gained the finding {kind}."), since=since)


def costlier(id: str, old: CaseSummary, new: CaseSummary, since: str | None) -> Iterator[Change]:
    """Yields a change for each cost, such as memory or file size, that grew enough, or that is exact and differs."""
    for kind in [kind for kind in old.costs if kind in new.costs]:
        ratio = new.costs[kind] / old.costs[kind]
        if ratio != 1 if COSTS[kind].is_exact else ratio >= COSTS[kind].least_jump:
            yield in_cost(id, kind, ratio, since)


def in_cost(id: str, kind: Kind, ratio: float, since: str | None) -> Change:
    how = f"{'grew' if ratio > 1 else 'fell to'} {ratio:.{4 if abs(ratio - 1) < 0.01 else 2}f}×"
    return Change(id, kind, f"Its {COSTS[kind].name} {how}.", round(ratio, 4), since)


def in_speed(id: str, log_ratio: float, since: str | None, how: str) -> Change:
    """Returns a slower or faster change. `how` finishes the sentence "It takes 1.1× the time"."""
    shift = Shift.SLOWER if log_ratio > 0 else Shift.FASTER
    return Change(
        id, shift, f"It takes {math.exp(log_ratio):.3f}× the time{how}.", round(math.exp(log_ratio), 4), since
    )


def least_slowdown_at_a_shape(log_margin: float) -> float:
    """Returns the margin, widened by how far off a night's speed at a largest shape may be."""
    return log_margin + math.log(ONE_ROUND_ERROR_FACTOR)


def shape_never_timed(old: CaseSummary, new: CaseSummary) -> str | None:
    """Returns why the speed at one of the new case's largest shapes cannot be compared, if there is such a shape."""
    shapes = [shape for shape in new.log_slowdowns_by_shape if shape not in old.log_slowdowns_by_shape]
    return f"it was not timed at {listed(shapes, 2)} before" if shapes else None


def at_shape(shape: str) -> str:
    """Returns the `how` of a slowdown that stored results show at one of the largest shapes."""
    return f" at {shape}, measured against eager"
