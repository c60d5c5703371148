"""Estimates the noise where no model can be run again to measure it. docs/method.md gives the reasons."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

from vitbench.records.limits import ONE_VALUE_LIMIT, RMS_LIMIT, UNMEASURED_NOISE_FACTOR
from vitbench.worker.expected import Expected, arranged, deviation, gaps, in_the_truths_order
from vitbench.worker.noise import Rounding, floored, held_against, numbered_runs, row_axis_of

Answer = Sequence[torch.Tensor]
Sample = tuple[Answer, Answer | None]
"""What is taken for the truth, and another answer that differs from it by rounding, where there is one."""

_LEAST_VALUES_OF_A_SLICE = 16
# From the geometric mean of normal values, and from their median size, to their RMS.
_OVER_GEOMETRIC_MEAN, _OVER_MEDIAN = 1.9, 1.5
_LEAST_SORTED_ROWS, _MOST_COLUMNS = 3, 8
_THRESHOLDS = (0.0, 0.5)


def with_nothing_known(rounding: Rounding) -> Rounding:
    """For answers that come alone. Both sides round, and by more than the floor in a deep model."""
    return rounding._replace(floor=UNMEASURED_NOISE_FACTOR * rounding.floor)


class _Sizes:
    """How large the values are in each row, column or channel of an output, so that boxes hide no score."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, int, int, int], torch.Tensor] = {}

    def add(self, index: int, output: torch.Tensor) -> None:
        logs = output.float().abs().log_()
        counted = logs.isfinite()
        logs.nan_to_num_(0, 0, 0)
        for key, axis in self._slices(index, output):
            own = [
                each.movedim(axis, 0).reshape(key[3], -1) if axis else each.reshape(1, -1) for each in (logs, counted)
            ]
            self._sums[key] = torch.stack([each.sum(1, dtype=torch.float32) for each in own]) + self._sums.get(key, 0)

    def of(self, index: int, output: torch.Tensor) -> torch.Tensor:
        """For each value, the least usual size among the slices that it lies in, or its own where that is larger."""
        if any(key not in self._sums for key, _ in self._slices(index, output)):
            self.add(index, output)
        usual = torch.tensor(torch.inf)
        for key, axis in self._slices(index, output):
            logs, counts = self._sums[key]
            own = (logs / counts.clamp(min=1)).exp() * (counts > 0)
            if axis:
                own = own.masked_fill(counts < _LEAST_VALUES_OF_A_SLICE, torch.inf)
            usual = usual.minimum(own.view(-1, *[1] * (output.dim() - axis - 1)) if axis else own[0])
        return output.float().abs().nan_to_num_(0, 0, 0).maximum(_OVER_GEOMETRIC_MEAN * usual)

    @staticmethod
    def _slices(index: int, output: torch.Tensor) -> list[tuple[tuple[int, int, int, int], int]]:
        """The first axis stands for the whole output."""
        return [((index, output.dim(), axis, side), axis) for axis, side in enumerate([1, *output.shape[1:]])]


def _is_measurable(output: torch.Tensor) -> bool:
    return bool(output.is_floating_point() and output.numel())


class NoiseEstimate:
    def __init__(self, samples: Callable[[], Iterable[Sample]], rounding: Rounding, share: float = 1.0) -> None:
        """`samples` are of the usual probes. `share` of the difference between their two answers counts as noise."""
        self._sizes, self._rounding, self._share = _Sizes(), rounding, share
        for truth, _ in samples():
            for index, output in enumerate(truth):
                if _is_measurable(output):
                    self._sizes.add(index, output)
        seen: dict[int, list[float]] = {}
        for truth, other in samples():
            for index, (true, own) in enumerate(zip(truth, other or (), strict=False)):
                if _is_measurable(true) and own.shape == true.shape:
                    relative = (gaps(own, true.float()) / self._sizes.of(index, true)).nan_to_num_(0, 0, 0)
                    seen.setdefault(index, []).append(_OVER_MEDIAN * float(relative.median()))
        self._levels = {index: share * statistics.median(own) for index, own in seen.items()}

    def expected(self, sample: Sample, like: Answer, images: int, room: float = 1.0) -> list[Expected | None]:
        """`like` has the dtypes that are due. `room` is for a probe that is known to round worse than the usual."""
        truth, other = sample
        noises = [
            self._noise(index, output) * room if _is_measurable(output) else None for index, output in enumerate(truth)
        ]
        ties = _ties_of_sorted_scores(truth, noises, images)
        found: list[Expected | None] = []
        for own, true, noise in zip(like, truth, noises, strict=True):
            if own.shape != true.shape:
                found.append(None)
                continue
            due = held_against(own, true, images, row_axis_of(true, images, {rows for _, rows in ties}))
            if noise is None and not true.is_floating_point():
                noise = _tied_labels(true, truth, noises)
            if noise is not None:
                due.noise.copy_(arranged(noise, len(due.truth), due.row_axis))
            found.append(_with_tied_rows(due, ties.get(due.truth.shape[:2])) if due.row_axis >= 0 else due)
        if other is not None and len(other) == len(found):
            for answer, wanted in zip(in_the_truths_order(other, found), found, strict=True):
                if answer is not None and wanted is not None:
                    self._cover(answer, wanted)
        return found

    def _noise(self, index: int, output: torch.Tensor) -> torch.Tensor:
        level = max(self._rounding.floor / RMS_LIMIT, self._levels.get(index, 0.0))
        return floored(self._sizes.of(index, output).mul_(level), output.float(), self._rounding)

    def _cover(self, other: torch.Tensor, due: Expected) -> None:
        """This probe's other answer is right, too."""
        if due.truth.is_floating_point():
            due.noise.mul_(max(1.0, self._share * deviation(other, due).rms))
            torch.maximum(due.noise, self._share * gaps(other, due.truth), out=due.noise)
        else:
            due.noise.logical_or_(other != due.truth)


def _ties_of_sorted_scores(
    truth: Answer, noises: Sequence[torch.Tensor | None], images: int
) -> dict[tuple[int, ...], torch.Tensor]:
    """Scores that fall from row to row show which rows of a top-k tie. They may be a column beside the boxes."""
    found = {}
    for output, noise in zip(truth, noises, strict=True):
        axis = int(output.dim() > 1 and len(output) == images)
        if noise is None or output.dim() == 0 or (images > 1 and not axis) or output.shape[axis] < _LEAST_SORTED_ROWS:
            continue
        columns, reaches = (arranged(each, images, axis).float() for each in (output, ONE_VALUE_LIMIT * noise))
        for column in range(columns.shape[2] if columns.shape[2] <= _MOST_COLUMNS else 0):
            steps, reach = -columns[..., column].diff(), reaches[..., column]
            if steps.ge(0).all() and steps.any():
                close, edge = steps <= reach[:, 1:] + reach[:, :-1], torch.zeros(images, 1, dtype=torch.bool)
                found[tuple(reach.shape)] = torch.cat([close, edge], 1) | torch.cat([edge, close], 1)
    return found


def _with_tied_rows(due: Expected, tied: torch.Tensor | None) -> Expected:
    """Where rows lie that close, the last may as well have tied with one that was left out."""
    if tied is None or not tied.any():
        return due
    last = due.truth[:, -1]
    spread = gaps(due.truth, last[:, None]).amax(1) if due.truth.is_floating_point() else torch.ones_like(last).bool()
    due.noise[:, -1] = torch.where(tied.any(1, keepdim=True), due.noise[:, -1].maximum(spread), due.noise[:, -1])
    return due._replace(ties=numbered_runs(tied))


def _tied_labels(labels: torch.Tensor, truth: Answer, noises: Sequence[torch.Tensor | None]) -> torch.Tensor:
    """Labels that are the argmax of another output, or that output above a threshold, tie where those scores do."""
    tied = torch.zeros_like(labels, dtype=torch.bool)
    for scores, noise in zip(truth, noises, strict=True):
        if noise is not None:
            for made, close in _choices_from(scores.float(), ONE_VALUE_LIMIT * noise, labels.numel()):
                if (made.reshape(labels.shape) == labels).logical_or(close.reshape(labels.shape)).all():
                    tied |= close.reshape(labels.shape)
    return tied


def _choices_from(scores: torch.Tensor, reach: torch.Tensor, count: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Each way to make so many labels from the scores, with the places where it is close."""
    for threshold in _THRESHOLDS if scores.numel() == count else ():
        yield scores > threshold, (scores - threshold).abs() <= reach
    for axis, side in enumerate(scores.shape):
        if side > 1 and scores.numel() == side * count:
            best, places = scores.topk(2, axis)
            yield places.select(axis, 0), -best.diff(dim=axis).squeeze(axis) <= reach.gather(axis, places).sum(axis)
