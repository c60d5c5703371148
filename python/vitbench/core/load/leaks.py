"""Tells a leak from a cache that fills and from an allocator's steps. docs/method.md gives the reasons."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from vitbench.records.limits import DETECTABLE_LEAK_BYTES, LEAK_HEADROOM, MIN_SHARE_OF_MEAN_GROWTH
from vitbench.records.serving import Stretch

_PARTS = 4


@dataclass(frozen=True)
class Gauge:
    """One memory counter of a stretch, and the least rise in each part of a soak that is more than noise."""

    field: str
    place: str
    least_bytes: int
    least_bytes_per_call: int


_DEVICE = Gauge("device_bytes", "GPU", 16 << 10, 128)
_HEAP = Gauge("heap_bytes", "host", 32 << 10, 128)
# Resident memory moves in huge pages, and with the fragmentation of the heap.
_RESIDENT = Gauge("resident_bytes", "host", 4 << 20, 2048)


@dataclass(frozen=True)
class Growth:
    """The growth of one memory counter over the second half of the calls."""

    place: str
    bytes_per_call: float
    calls: int
    is_steady: bool


def leaks(stretches: Sequence[Stretch]) -> list[Growth]:
    growths = (_growth(stretches, gauge) for gauge in (_DEVICE, _HEAP, _RESIDENT))
    return [growth for growth in growths if growth and growth.is_steady]


def bytes_per_call(stretches: Sequence[Stretch]) -> float | None:
    """Returns the growth per call of a leak, or else of whichever exact counter (GPU or heap) rose most."""
    exact = filter(None, (_growth(stretches, gauge) for gauge in (_DEVICE, _HEAP)))
    return max((growth.bytes_per_call for growth in leaks(stretches)[:1] or exact), default=None)


def would_show_a_leak(stretches: Sequence[Stretch], times_over: float = 1) -> bool:
    """Whether the soak made enough calls to show a leak of DETECTABLE_LEAK_BYTES per call, so many times over."""
    gauge = _HEAP if stretches and stretches[0].heap_bytes is not None else _RESIDENT
    parts = list(pairwise(calls for _, calls in _part_bounds(stretches)))
    least_bytes = times_over * LEAK_HEADROOM * gauge.least_bytes
    return bool(parts) and all((end - start) * DETECTABLE_LEAK_BYTES > least_bytes for start, end in parts)


def _part_bounds(stretches: Sequence[Stretch]) -> list[tuple[int, int]]:
    """Splits the second half of the calls into parts. Returns (stretch, calls so far) per bound, or [] if too few."""
    calls = list(accumulate(stretch.calls for stretch in stretches))
    shares = [(1 + part / _PARTS) / 2 for part in range(_PARTS + 1)]
    marks = sorted({bisect_left(calls, share * calls[-1]) for share in shares if calls})
    return [(mark, calls[mark]) for mark in marks] if len(marks) == len(shares) else []


def _growth(stretches: Sequence[Stretch], gauge: Gauge) -> Growth | None:
    readings, marks = [getattr(stretch, gauge.field) for stretch in stretches], _part_bounds(stretches)
    if not marks or None in readings:
        return None
    # Memory that is freed later does not count.
    kept = [(min(readings[mark:]), calls) for mark, calls in marks]
    parts = [(after[0] - before[0], after[1] - before[1]) for before, after in pairwise(kept)]
    calls = sum(part_calls for _, part_calls in parts)
    mean = sum(rise for rise, _ in parts) / calls
    least_per_call = max(gauge.least_bytes_per_call, MIN_SHARE_OF_MEAN_GROWTH * mean)
    is_steady = all(rise >= max(gauge.least_bytes, least_per_call * part_calls) for rise, part_calls in parts)
    return Growth(gauge.place, mean, calls, is_steady)
