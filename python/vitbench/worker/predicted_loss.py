"""Predicts from some images whether a lossy model will meet its budget on others. The verdict is not made here."""

import math
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from vitbench.worker.exportable import Calibration
from vitbench.worker.structure import tensors_of

_PASS_PROBABILITY = 0.85
_LEAST_DISTANCE = 1e-12

Batches = Sequence[Sequence[np.ndarray]]
"""The outputs of each call."""


def _by_image(answers: Batches, exact: Batches, calibration: Calibration) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each floating output paired with the exact one, with one row per image."""
    rows = len(tensors_of(calibration.batches[0])[0])
    for lossy, true in zip(zip(*answers, strict=True), zip(*exact, strict=True), strict=True):
        is_alike = {array.shape for array in (*lossy, *true)} == {true[0].shape}
        if true[0].dtype.kind == "f" and is_alike and true[0].shape[:1] == (rows,) and true[0].size:
            first, second = (
                np.nan_to_num(np.concatenate(arrays)[: calibration.images], False, 0, 0, 0) for arrays in (lossy, true)
            )
            yield first, second


def distances(answers: Batches, exact: Batches, calibration: Calibration) -> np.ndarray:
    """Returns each image's cosine distance on its worst output. A change of norm counts as it does in a budget."""
    worst = np.full(calibration.images, _LEAST_DISTANCE)
    for pair in _by_image(answers, exact, calibration):
        lossy, true = (array.reshape(len(array), -1).astype(np.float64) for array in pair)
        length, true_length = (np.linalg.norm(array, axis=1) + 1e-100 for array in (lossy, true))
        turned = np.square(lossy / length[:, None] - true / true_length[:, None]).sum(1) / 2
        stretched = np.square(np.maximum(length / true_length, true_length / length) - 1) / 2
        worst = np.maximum.reduce([worst, turned, np.minimum(stretched, 2)])
    return worst


def will_meet(answers: Batches, exact: Batches, calibration: Calibration) -> bool:
    """Predicts whether the lossy answers will meet every part of the budget on images outside the calibration."""
    budget, observed = calibration.budget, distances(answers, exact, calibration)
    assert budget is not None
    changed = _share_that_changes_class(answers, exact, calibration)
    met = [budget.min_cosine is None or _predict_worst(observed, calibration.other_images) <= 1 - budget.min_cosine]
    if budget.min_top1 is not None and changed is not None:
        met.append(changed <= max(1 - budget.min_top1, (1 - _PASS_PROBABILITY) / calibration.other_images))
    if budget.max_accuracy_drop is not None:  # About half of the images that change class were right before.
        met.append((float(observed.mean()) if changed is None else changed / 2) <= budget.max_accuracy_drop / 100)
    return all(met)


def _predict_worst(observed: np.ndarray, others: int) -> float:
    """Predicts the worst distance among `others` unseen images. Distances are about log-normally distributed."""
    logs = np.log(observed)
    reach = statistics.NormalDist().inv_cdf(_PASS_PROBABILITY ** (1 / others)) * math.sqrt(1 + 1 / len(observed))
    return float(max(observed.max(), math.exp(logs.mean() + reach * logs.std(ddof=1))))


def _share_that_changes_class(answers: Batches, exact: Batches, calibration: Calibration) -> float | None:
    """Predicts the share of images whose top class changes. A few dozen images cannot show a share of 1%, so it is
    estimated as the mean drop in the top class's lead, times the density of the smallest quarter of the leads."""
    shares = []
    for lossy, true in _by_image(answers, exact, calibration):
        if true.ndim == 2 and true.shape[1] > 1:
            best = np.argsort(-true, axis=1)[:, :2]
            lead, lossy_lead = (-np.diff(np.take_along_axis(scores, best, 1))[:, 0] for scores in (true, lossy))
            predicted = np.maximum(lead - lossy_lead, 0).mean() * 0.25 / max(np.quantile(lead, 0.25), _LEAST_DISTANCE)
            shares.append(float(max(predicted, (lossy.argmax(1) != true.argmax(1)).mean())))
    return shares[0] if shares else None
