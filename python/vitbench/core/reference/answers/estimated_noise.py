"""Estimates the noise where no model can be run again to measure it. docs/method.md gives the reasons."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

from vitbench.records.limits import ONE_VALUE_LIMIT, RMS_LIMIT, UNMEASURED_NOISE_FACTOR
from vitbench.worker.expected import Expected, arranged, deviation, gaps, in_the_truths_order
from vitbench.worker.noise import Rounding, expected_without_noise, floored, numbered_runs, row_axis_of

Answer = Sequence[torch.Tensor]
Sample = tuple[Answer, Answer | None]
"""The answer that serves as the truth, and optionally another that differs from it only by rounding."""

_LEAST_VALUES_OF_A_SLICE = 16
# These factors convert the geometric mean and the median magnitude of normally distributed values to their RMS.
_GEOMETRIC_MEAN_TO_RMS, _MEDIAN_TO_RMS = 1.9, 1.5
_LEAST_SORTED_ROWS, _MOST_COLUMNS = 3, 8
_THRESHOLDS = (0.0, 0.5)


def with_raised_noise_floor(rounding: Rounding) -> Rounding:
    """Raises the noise floor for answers with no second sample. Both sides round, in a deep model beyond the floor."""
    return rounding._replace(floor=UNMEASURED_NOISE_FACTOR * rounding.floor)


class _Magnitudes:
    """Tracks the typical magnitude of each row, column or channel of an output, so that large boxes hide no score."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, int, int, int], torch.Tensor] = {}

    def add(self, index: int, output: torch.Tensor) -> None:
        """Adds the output's log magnitudes, and their count, to the running sums of each slice."""
        logs = output.float().abs().log_()
        counted = logs.isfinite()
        logs.nan_to_num_(0, 0, 0)
        for key, axis in self._slices(index, output):
            rows = [
                part.movedim(axis, 0).reshape(key[3], -1) if axis else part.reshape(1, -1) for part in (logs, counted)
            ]
            self._sums[key] = torch.stack([part.sum(1, dtype=torch.float32) for part in rows]) + self._sums.get(key, 0)

    def of(self, index: int, output: torch.Tensor) -> torch.Tensor:
        """Returns for each value the least typical magnitude among its slices, or its own where that is larger."""
        if any(key not in self._sums for key, _ in self._slices(index, output)):
            self.add(index, output)
        usual = torch.tensor(torch.inf)
        for key, axis in self._slices(index, output):
            logs, counts = self._sums[key]
            means = (logs / counts.clamp(min=1)).exp() * (counts > 0)
            if axis:
                means = means.masked_fill(counts < _LEAST_VALUES_OF_A_SLICE, torch.inf)
            usual = usual.minimum(means.view(-1, *[1] * (output.dim() - axis - 1)) if axis else means[0])
        return output.float().abs().nan_to_num_(0, 0, 0).maximum(_GEOMETRIC_MEAN_TO_RMS * usual)

    @staticmethod
    def _slices(index: int, output: torch.Tensor) -> list[tuple[tuple[int, int, int, int], int]]:
        """Lists the key and the index of each axis. Axis 0 stands for the whole output."""
        return [((index, output.dim(), axis, side), axis) for axis, side in enumerate([1, *output.shape[1:]])]


def _is_measurable(output: torch.Tensor) -> bool:
    return bool(output.is_floating_point() and output.numel())


class NoiseEstimate:
    def __init__(self, samples: Callable[[], Iterable[Sample]], rounding: Rounding, share: float = 1.0) -> None:
        """`samples` yields the usual probes' answer pairs. `share` of the gap within a pair counts as noise."""
        self._sizes, self._rounding, self._share = _Magnitudes(), rounding, share
        for truth, _ in samples():
            for index, output in enumerate(truth):
                if _is_measurable(output):
                    self._sizes.add(index, output)
        errors: dict[int, list[float]] = {}
        for truth, other in samples():
            for index, (true, actual) in enumerate(zip(truth, other or (), strict=False)):
                if _is_measurable(true) and actual.shape == true.shape:
                    relative = (gaps(actual, true.float()) / self._sizes.of(index, true)).nan_to_num_(0, 0, 0)
                    errors.setdefault(index, []).append(_MEDIAN_TO_RMS * float(relative.median()))
        self._levels = {index: share * statistics.median(values) for index, values in errors.items()}

    def expected(self, sample: Sample, like: Answer, images: int, factor: float = 1.0) -> list[Expected | None]:
        """Returns each output's truth with its estimated noise, or None where its shape differs from that in `like`.

        `like` has the expected dtypes. `factor` scales the noise of a probe that is known to round worse than usual.
        """
        truth, other = sample
        noises = [
            self._noise(index, output) * factor if _is_measurable(output) else None
            for index, output in enumerate(truth)
        ]
        ties = _ties_of_sorted_scores(truth, noises, images)
        results: list[Expected | None] = []
        for actual, true, noise in zip(like, truth, noises, strict=True):
            if actual.shape != true.shape:
                results.append(None)
                continue
            expected = expected_without_noise(
                actual, true, images, row_axis_of(true, images, {rows for _, rows in ties})
            )
            if noise is None and not true.is_floating_point():
                noise = _tied_labels(true, truth, noises)
            if noise is not None:
                expected.noise.copy_(arranged(noise, len(expected.truth), expected.row_axis))
            results.append(
                _with_tied_rows(expected, ties.get(expected.truth.shape[:2])) if expected.row_axis >= 0 else expected
            )
        if other is not None and len(other) == len(results):
            for answer, wanted in zip(in_the_truths_order(other, results), results, strict=True):
                if answer is not None and wanted is not None:
                    self._widen_noise(answer, wanted)
        return results

    def _noise(self, index: int, output: torch.Tensor) -> torch.Tensor:
        level = max(self._rounding.floor / RMS_LIMIT, self._levels.get(index, 0.0))
        return floored(self._sizes.of(index, output).mul_(level), output.float(), self._rounding)

    def _widen_noise(self, other: torch.Tensor, expected: Expected) -> None:
        """Widens the expected noise in place to cover `other`, which is also a correct answer to this probe."""
        if expected.truth.is_floating_point():
            expected.noise.mul_(max(1.0, self._share * deviation(other, expected).rms))
            torch.maximum(expected.noise, self._share * gaps(other, expected.truth), out=expected.noise)
        else:
            expected.noise.logical_or_(other != expected.truth)


def _ties_of_sorted_scores(
    truth: Answer, noises: Sequence[torch.Tensor | None], images: int
) -> dict[tuple[int, ...], torch.Tensor]:
    """Finds the rows of a top-k that tie, from a column of descending scores, which may lie beside the boxes.

    Returns a mask of the tied rows, keyed by its shape (images, rows).
    """
    ties = {}
    for output, noise in zip(truth, noises, strict=True):
        axis = int(output.dim() > 1 and len(output) == images)
        if noise is None or output.dim() == 0 or (images > 1 and not axis) or output.shape[axis] < _LEAST_SORTED_ROWS:
            continue
        columns, reaches = (arranged(part, images, axis).float() for part in (output, ONE_VALUE_LIMIT * noise))
        for column in range(columns.shape[2] if columns.shape[2] <= _MOST_COLUMNS else 0):
            steps, reach = -columns[..., column].diff(), reaches[..., column]
            if steps.ge(0).all() and steps.any():
                close, edge = steps <= reach[:, 1:] + reach[:, :-1], torch.zeros(images, 1, dtype=torch.bool)
                ties[tuple(reach.shape)] = torch.cat([close, edge], 1) | torch.cat([edge, close], 1)
    return ties


def _with_tied_rows(expected: Expected, tied: torch.Tensor | None) -> Expected:
    """Marks the tied rows, and widens the last row's noise, since it may have tied with a row that top-k left out."""
    if tied is None or not tied.any():
        return expected
    last = expected.truth[:, -1]
    spread = (
        gaps(expected.truth, last[:, None]).amax(1)
        if expected.truth.is_floating_point()
        else torch.ones_like(last).bool()
    )
    expected.noise[:, -1] = torch.where(
        tied.any(1, keepdim=True), expected.noise[:, -1].maximum(spread), expected.noise[:, -1]
    )
    return expected._replace(ties=numbered_runs(tied))


def _tied_labels(labels: torch.Tensor, truth: Answer, noises: Sequence[torch.Tensor | None]) -> torch.Tensor:
    """Returns a mask of the labels that tie. They must be the argmax of another output, or that output thresholded."""
    tied = torch.zeros_like(labels, dtype=torch.bool)
    for scores, noise in zip(truth, noises, strict=True):
        if noise is not None:
            for choice, close in _label_candidates(scores.float(), ONE_VALUE_LIMIT * noise, labels.numel()):
                if (choice.reshape(labels.shape) == labels).logical_or(close.reshape(labels.shape)).all():
                    tied |= close.reshape(labels.shape)
    return tied


def _label_candidates(
    scores: torch.Tensor, reach: torch.Tensor, count: int
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yields each way to get `count` labels from the scores (threshold or argmax), with a mask of the near ties."""
    for threshold in _THRESHOLDS if scores.numel() == count else ():
        yield scores > threshold, (scores - threshold).abs() <= reach
    for axis, side in enumerate(scores.shape):
        if side > 1 and scores.numel() == side * count:
            best, places = scores.topk(2, axis)
            yield places.select(axis, 0), -best.diff(dim=axis).squeeze(axis) <= reach.gather(axis, places).sum(axis)
