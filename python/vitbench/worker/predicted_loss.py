"""Foresees from some images whether a lossy model will meet its budget on others. The verdict is not made here."""

import math
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from vitbench.worker.exportable import Calibration
from vitbench.worker.structure import tensors_of

_CHANCE_TO_MEET_IT = 0.85
_LEAST_DISTANCE = 1e-12

Batches = Sequence[Sequence[np.ndarray]]
"""The outputs of each call."""


def _by_image(answers: Batches, exact: Batches, calibration: Calibration) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each floating output beside the exact one, with a row an image."""
    rows = len(tensors_of(calibration.batches[0])[0])
    for own, true in zip(zip(*answers, strict=True), zip(*exact, strict=True), strict=True):
        is_alike = {each.shape for each in (*own, *true)} == {true[0].shape}
        if true[0].dtype.kind == "f" and is_alike and true[0].shape[:1] == (rows,) and true[0].size:
            first, second = (
                np.nan_to_num(np.concatenate(each)[: calibration.images], False, 0, 0, 0) for each in (own, true)
            )
            yield first, second


def distances(answers: Batches, exact: Batches, calibration: Calibration) -> np.ndarray:
    """1 less the cosine, of each image's worst output. A change of length counts as much as a budget lets it."""
    found = np.full(calibration.images, _LEAST_DISTANCE)
    for pair in _by_image(answers, exact, calibration):
        own, true = (each.reshape(len(each), -1).astype(np.float64) for each in pair)
        length, true_length = (np.linalg.norm(each, axis=1) + 1e-100 for each in (own, true))
        turned = np.square(own / length[:, None] - true / true_length[:, None]).sum(1) / 2
        stretched = np.square(np.maximum(length / true_length, true_length / length) - 1) / 2
        found = np.maximum.reduce([found, turned, np.minimum(stretched, 2)])
    return found


def will_meet(answers: Batches, exact: Batches, calibration: Calibration) -> bool:
    budget, seen = calibration.budget, distances(answers, exact, calibration)
    assert budget is not None
    changed = _share_that_changes_class(answers, exact, calibration)
    met = [budget.min_cosine is None or _worst_of_others(seen, calibration.other_images) <= 1 - budget.min_cosine]
    if budget.min_top1 is not None and changed is not None:
        met.append(changed <= max(1 - budget.min_top1, (1 - _CHANCE_TO_MEET_IT) / calibration.other_images))
    if budget.max_accuracy_drop is not None:  # About half of the images that change class were right before.
        met.append((float(seen.mean()) if changed is None else changed / 2) <= budget.max_accuracy_drop / 100)
    return all(met)


def _worst_of_others(seen: np.ndarray, others: int) -> float:
    """Distances spread about log-normally, so the worst of other images may well lie beyond the worst of these."""
    logs = np.log(seen)
    reach = statistics.NormalDist().inv_cdf(_CHANCE_TO_MEET_IT ** (1 / others)) * math.sqrt(1 + 1 / len(seen))
    return float(max(seen.max(), math.exp(logs.mean() + reach * logs.std(ddof=1))))


def _share_that_changes_class(answers: Batches, exact: Batches, calibration: Calibration) -> float | None:
    """A few dozen images show no share of 1%. So it is how far the top class's lead shrinks, times how closely the
    smallest quarter of the leads lie together."""
    shares = []
    for own, true in _by_image(answers, exact, calibration):
        if true.ndim == 2 and true.shape[1] > 1:
            best = np.argsort(-true, axis=1)[:, :2]
            lead, own_lead = (-np.diff(np.take_along_axis(each, best, 1))[:, 0] for each in (true, own))
            foreseen = np.maximum(lead - own_lead, 0).mean() * 0.25 / max(np.quantile(lead, 0.25), _LEAST_DISTANCE)
            shares.append(float(max(foreseen, (own.argmax(1) != true.argmax(1)).mean())))
    return shares[0] if shares else None
