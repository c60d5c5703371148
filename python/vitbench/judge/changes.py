"""What changed in a case between two sightings, speed aside."""

import math
from collections.abc import Iterator

from vitbench.judge.nights import Sighting
from vitbench.records.finding import Kind
from vitbench.records.result import Change, Shift

COST_NAMES = {
    Kind.MEMORY: "Its peak memory",
    Kind.DEVICE_MEMORY: "Its peak memory on the GPU",
    Kind.EXPORT_TIME: "Its export time",
    Kind.ARTIFACT_SIZE: "Its file's size",
    Kind.ERROR_GREW: "Its error",
}
# One export's time says little, so between two results only a doubling is shown.
_LEAST_GROWTH = {
    Kind.MEMORY: 1.1,
    Kind.DEVICE_MEMORY: 1.1,
    Kind.EXPORT_TIME: 2.0,
    Kind.ARTIFACT_SIZE: 1.05,
    Kind.ERROR_GREW: 10.0,
}
_GAINED: dict[str, str] = {
    Kind.REMOVED_API: "torch has removed the public functions that export it, so your own script would fail.",
    Kind.HAZARD: "It now goes wrong, silently or by crashing, on inputs that it was not exported for.",
}


def between(id: str, old: Sighting | None, new: Sighting | None, since: str | None) -> Iterator[Change]:
    """A case that was not judged on either side has not changed."""
    if new is None:
        yield Change(id, Shift.VANISHED, "It is no longer in the result.", since=since)
    elif old is None or old.verdict is None:
        if old is None:
            yield Change(id, Shift.NEW, f"It is new, and {new.verdict or 'not judged'}.", since=since)
    elif new.verdict is None:
        return
    elif old.is_right and not new.is_right:
        message = (
            f"It was {old.verdict}, and is {new.verdict}{', as expected' if new.is_expected else ''}. {new.reason}"
        )
        yield Change(id, Shift.BROKE, message.strip(), since=since, current=not new.is_expected)
    elif new.is_right and not old.is_right:
        yield Change(id, Shift.FIXED, f"It was {old.verdict}, and is {new.verdict}.", since=since)
    elif new.is_right:
        for kind in new.kinds:
            if kind == Kind.FALLBACK and (kind not in old.kinds or new.route_rank > old.route_rank):
                yield Change(
                    id, kind, f"It took the route {old.route}, and now falls back to {new.route}.", since=since
                )
            elif kind not in old.kinds:
                yield Change(id, kind, _GAINED.get(kind, f"It has gained the finding {kind}."), since=since)


def costlier(id: str, old: Sighting, new: Sighting, since: str | None) -> Iterator[Change]:
    for kind, least in _LEAST_GROWTH.items():
        if kind in old.costs and kind in new.costs and (ratio := new.costs[kind] / old.costs[kind]) >= least:
            yield Change(id, kind, f"{COST_NAMES[kind]} grew {ratio:.2f}×.", round(ratio, 4), since)


def in_speed(id: str, log_ratio: float, since: str | None, how: str) -> Change:
    """`how` finishes the sentence "It takes 1.1× the time"."""
    shift = Shift.SLOWER if log_ratio > 0 else Shift.FASTER
    return Change(
        id, shift, f"It takes {math.exp(log_ratio):.3f}× the time{how}.", round(math.exp(log_ratio), 4), since
    )
