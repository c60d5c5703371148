"""Measures how well a file that ignores its input can score. A budget that such a file meets proves nothing."""

import math
from collections.abc import Sequence

import numpy as np
import torch

_VALUES_AT_ONCE, _MOST_STEPS, _CLOSE_ENOUGH = 1 << 22, 20_000, 1e-9


def best_cosine(answers: Sequence[torch.Tensor]) -> float | None:
    """Returns the best worst-case cosine that one constant vector can have with the answers. None if none is nonzero.

    That is the distance from the origin to the convex hull of the normalised answers.
    """
    if not answers:
        return None
    if len({len(answer) for answer in answers}) > 1:
        return 0.0
    products = torch.zeros(len(answers), len(answers), dtype=torch.float64)
    for parts in zip(*(answer.split(_VALUES_AT_ONCE // len(answers)) for answer in answers), strict=True):
        rows = torch.stack(parts).double().nan_to_num(0, 0, 0).clamp(-1e100, 1e100)
        products += rows @ rows.T
    lengths = products.diagonal().sqrt()
    kept = lengths > 0
    return _distance_to_hull((products / lengths / lengths[:, None])[kept][:, kept]) if kept.any() else None


def _distance_to_hull(cosines: torch.Tensor) -> float:
    """Returns the distance from the origin to the convex hull of unit vectors, given their pairwise cosines.

    The Mitchell-Demyanov-Malozemov algorithm converges from above, so stopping early overrates the constant answer.
    """
    table = cosines.numpy()
    weights = np.full(len(table), 1 / len(table))
    dots = table @ weights
    for _ in range(_MOST_STEPS):
        furthest, nearest = dots.argmin(), np.where(weights > 0, dots, -np.inf).argmax()
        if (gap := dots[nearest] - dots[furthest]) < _CLOSE_ENOUGH:
            break
        moved = min(weights[nearest], gap / max(2 - 2 * table[nearest, furthest], _CLOSE_ENOUGH))
        weights[furthest] += moved
        weights[nearest] -= moved
        dots += moved * (table[furthest] - table[nearest])
    return math.sqrt(min(1.0, max(0.0, float(weights @ dots))))
