"""Measures how far rounding moves each value of a model's answer. docs/method.md gives the reasons.

Generated scripts hold the source of this file, so it stands on torch alone.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from vitbench.records.limits import (
    FLOAT32_NOISE_FACTOR,
    NOISE_RUNS,
    ONE_VALUE_LIMIT,
    RMS_LIMIT,
    SIGMOID_ERROR,
    TIE_RUNS,
)
from vitbench.worker.choices import Choice, Choices, Key
from vitbench.worker.expected import Expected, arranged, gaps, in_the_truths_order
from vitbench.worker.index_checks import CheckedIndexes

# A prime, so that the values that are moved lie in every row and column.
_ONE_IN = 17
_FLOAT16_STEP, _BFLOAT16_STEP = 2.0**-10, 2.0**-7
# An output of such small values, with both signs, comes from no sigmoid.
_SMALL_OUTPUT = 2.0**-8
# Cutting a value short makes it smaller by 0.36 steps on average, and a product has two operands.
_STEPS_LOST_BY_TRUNCATING, _TRUNCATING_RUNS = 0.72, (2, 5, 7)


class Rounding(NamedTuple):
    """The rounding limits of one dtype."""

    step: float
    """From 1 to the next value."""
    floor: float
    """The relative error that always counts as rounding."""
    smallest: float
    """Below this, hardware may round to zero."""
    may_truncate: bool = False
    """Some kernels cut the operands of a matrix product short, where others round them."""


def floored(noise: torch.Tensor, truth: torch.Tensor, rounding: Rounding) -> torch.Tensor:
    """Raises the noise, in place, to what any value may be off by."""
    size = truth.abs().nan_to_num_(0, 0, 0)
    is_signed = bool((truth < 0).any())
    tail = SIGMOID_ERROR * (min(1.0, float(size.max()) / _SMALL_OUTPUT) if is_signed else 1.0)
    least = size.mul_(rounding.floor / RMS_LIMIT).clamp_(min=max(tail, rounding.smallest / RMS_LIMIT))
    return torch.maximum(noise.nan_to_num_(0), least, out=noise).clamp_(max=torch.finfo(torch.bfloat16).max)


def held_against(eager: torch.Tensor, truth: torch.Tensor, images: int, row_axis: int = -1) -> Expected:
    """With no noise yet. A mask of the lowest number that its type holds is taken in eager's type."""
    divides = eager.dim() > 0 and (len(eager) == images and row_axis > 0 if row_axis >= 0 else len(eager) % images == 0)
    if truth.is_floating_point():
        most = min(torch.finfo(eager.dtype).max, torch.finfo(torch.float32).max)
        truth = torch.where(truth.isinf(), truth.float(), truth.clamp(-most, most).float())
    truth = arranged(truth, images if divides else 1, row_axis).contiguous()
    noise = torch.zeros_like(truth, dtype=torch.float32 if truth.is_floating_point() else torch.bool)
    return Expected(tuple(eager.shape), str(eager.dtype).removeprefix("torch."), truth, noise, row_axis)


def nudge(values: torch.Tensor, step: float, generator: torch.Generator) -> Callable[[], Any]:
    """Moves some of the values to a neighbouring float, in place. Returns what undoes that."""
    if not values.is_floating_point() or type(values) is not torch.Tensor or values.layout != torch.strided:
        return lambda: None
    dense = values.permute(sorted(range(values.dim()), key=values.stride, reverse=True))
    if not dense.is_contiguous():
        return lambda: None
    moved = dense.view(-1)[int(torch.randint(_ONE_IN, (), generator=generator)) :: _ONE_IN]
    before, ups = moved.clone(), torch.randint(2, moved.shape, generator=generator, dtype=torch.int8)
    moved.addcmul_(before.nan_to_num(0, 0, 0), ups.to(moved.device) - 0.5, value=1.5 * step)  # By 0.75 steps.
    return lambda: moved.copy_(before)


def _shrink(values: torch.Tensor, share: float) -> Callable[[], Any]:
    """Makes the values smaller by that share, in place. Returns what undoes that."""
    before = values.to("cpu", copy=True)
    values.mul_(1 - share)
    return lambda: values.copy_(before)


Call = Callable[..., list[torch.Tensor]]
"""Takes a probe's inputs and what makes a context for the call, and gives the outputs on the CPU."""


@dataclass
class Measurement:
    """The noise on one probe, while it is being measured."""

    inputs: Any
    sums: list[Expected | None]
    """Each `noise` holds the root of the sum of the squared errors so far, or for labels whether any has differed."""
    choices: Choices
    steps: list[float]
    """By how much the weights are moved, for each output."""
    runs: int = 0
    """How many answers with perturbed weights the sums hold, besides eager's own."""
    anchors: list[tuple[torch.Tensor, torch.Tensor] | None] | None = None
    """Where an earlier command began the sums: each output of the model's plain answer now, with its sums then."""

    def context(self, run: int) -> Callable[[], Any]:
        is_watched = self.choices.found or self.choices.has_a_sigmoid
        return functools.partial(self.choices.holding, run) if is_watched else contextlib.nullcontext


@dataclass
class NoiseMeter:
    eager: Call
    truth: Call
    weights: Sequence[torch.Tensor]
    """The eager model's parameters, which are perturbed in place."""
    with_nudged_images: Callable[[Any, Callable[[torch.Tensor], Any]], Any]
    """Gives a copy of the inputs, having called the function on each tensor of images in it."""
    rounding: Rounding
    steps: list[float] = field(default_factory=list)
    """By how much the weights are moved, for each output. The first probe decides it."""
    ever_moved: set[Key] = field(default_factory=set)

    def expected(self, inputs: Any, eager: Sequence[torch.Tensor], images: int) -> list[Expected | None]:
        """The truth on one probe, with its full noise. `eager` is the model's plain answer to it."""
        return self.finish(self.begin(inputs, eager, images), eager)

    def begin(self, inputs: Any, eager: Sequence[torch.Tensor], images: int) -> Measurement:
        """Computes the truth, and takes eager's own error as the first sample of the noise."""
        choices = Choices(self.ever_moved)
        try:
            truth = self.truth(inputs, choices.noting)
        except Exception:  # Some operators cannot be watched. Any other error comes again.
            choices, truth = Choices(self.ever_moved), self.truth(inputs, contextlib.nullcontext)
        if len(truth) != len(eager):
            raise TypeError("The number of the model's outputs changes from call to call")
        held = self.eager(inputs, choices.holding) if choices.found else eager
        lengths = {each.rows for each in choices.found.values() if each.rows and each.rows > 1}
        sums = [
            held_against(own, true, images, row_axis_of(own, images, lengths)) if own.shape == true.shape else None
            for own, true in zip(held, truth, strict=True)
        ]
        del truth
        measurement = Measurement(inputs, sums, choices, self.steps)
        self.steps = measurement.steps = self.steps or self._steps(inputs, held, sums, measurement.context(1))
        _add_errors(held, sums, None)
        return measurement

    def can_pause(self, measurement: Measurement) -> bool:
        """Whether the sums alone are enough to go on from. A choice or a coarse output needs more than those."""
        return not measurement.choices.found and set(measurement.steps) <= {self.rounding.step}

    def add_runs(self, measurements: Sequence[Measurement], runs: int) -> None:
        """Goes on until each has so many runs. The weights are perturbed once for each run, for all the probes."""
        for run in range(min((measurement.runs for measurement in measurements), default=runs), runs):
            waiting = [measurement for measurement in measurements if measurement.runs == run]
            for step in sorted({step for measurement in waiting for step in measurement.steps}):
                with self._perturbed_weights(step, run):
                    for measurement in waiting:
                        answer = self._on_perturbed_images(measurement.inputs, step, run, measurement.context(run))
                        pairs = zip(measurement.sums, measurement.steps, strict=True)
                        _add_errors(answer, [sums if own == step else None for sums, own in pairs], measurement.anchors)
            for measurement in waiting:
                measurement.runs += 1

    def finish(self, measurement: Measurement, eager: Sequence[torch.Tensor]) -> list[Expected | None]:
        """Adds the runs that are left, and the ties. Nothing is expected of an output whose shape hangs on a tie."""
        self.add_runs([measurement], NOISE_RUNS)
        expected = noise_of(measurement.sums, measurement.steps, self.rounding)
        if not measurement.choices.found:
            return expected
        return _with_ties(expected, self._with_other_choices(measurement.inputs, eager, measurement.choices))

    @contextlib.contextmanager
    def _perturbed_weights(self, step: float, run: int) -> Iterator[None]:
        """A run's number seeds it, so a probe's noise is the same however many runs are made at a time."""
        generator = torch.Generator().manual_seed(run)
        undoing = [nudge(weight, step, generator) for weight in self.weights]
        if self.rounding.may_truncate and run in _TRUNCATING_RUNS:
            matrices = (weight for weight in self.weights if weight.dim() > 1 and weight.is_floating_point())
            undoing += [_shrink(matrix, _STEPS_LOST_BY_TRUNCATING * self.rounding.step) for matrix in matrices]
        try:
            yield
        finally:
            for undo in reversed(undoing):
                undo()

    def _on_perturbed_images(self, inputs: Any, step: float, run: int, context: Any) -> list[torch.Tensor]:
        generator = torch.Generator().manual_seed(NOISE_RUNS + run)
        try:
            return self.eager(self.with_nudged_images(inputs, lambda images: nudge(images, step, generator)), context)
        except Exception:  # The model may check the range of its pixels.
            return self.eager(inputs, context)

    def _steps(
        self, inputs: Any, eager: Sequence[torch.Tensor], found: Sequence[Expected | None], context: Callable[[], Any]
    ) -> list[float]:
        """A float32 model may compute an output more coarsely. The smallest step then leaves its rounding as it was."""
        steps, step = [self.rounding.step] * len(found), self.rounding.step
        while step < _FLOAT16_STEP and step in steps:
            with self._perturbed_weights(step, 0):
                moved = self._on_perturbed_images(inputs, step, 0, context)
            step = min(16 * step, _BFLOAT16_STEP)
            for index, (own, other, due) in enumerate(zip(eager, moved, found, strict=True)):
                if due is not None and due.truth.is_floating_point() and own.shape == other.shape:
                    own, other = (arranged(each, len(due.truth), due.row_axis).float() for each in (own, other))
                    explained = torch.maximum(8 * gaps(other, own), self.rounding.floor * due.truth.abs())
                    if 2 * int((gaps(own, due.truth) > explained).sum()) > own.numel():
                        steps[index] = step
        return steps

    def _with_other_choices(
        self, inputs: Any, eager: Sequence[torch.Tensor], choices: Choices
    ) -> Iterator[Sequence[torch.Tensor]]:
        """Answers that are as right as the truth's. Two scores tie where the standard lets them pass each other."""
        least = self.rounding._replace(floor=self.rounding.step)

        def reach(choice: Choice) -> torch.Tensor:
            assert choice.scores is not None and choice.squares is not None
            noise = _rms(choice.squares.sqrt(), 2 * NOISE_RUNS, self.rounding.step)
            return floored(noise, choice.scores, least) * ONE_VALUE_LIMIT

        @contextlib.contextmanager
        def breaking_ties(run: int) -> Iterator[None]:
            with CheckedIndexes(), choices.breaking_ties(reach, run):
                yield

        yield eager
        can_change = choices.that_can_change().values()
        for run in range(TIE_RUNS if any(each.rows for each in can_change) else 2 if can_change else 0):
            try:
                yield self.eager(inputs, functools.partial(breaking_ties, run))
            except torch.OutOfMemoryError:
                raise
            except (IndexError, RuntimeError):  # The model refuses that choice, so no right file makes it.
                continue


def _add_errors(
    answer: Sequence[torch.Tensor],
    sums: Sequence[Expected | None],
    anchors: Sequence[tuple[torch.Tensor, torch.Tensor] | None] | None,
) -> None:
    """With anchors, an error counts only as far as the perturbation and the earlier errors explain it.

    That changes nothing for the model that began the sums. It keeps one that has changed since from passing its
    distance from the truth off as noise.
    """
    for index, (output, total) in enumerate(zip(in_the_truths_order(answer, sums), sums, strict=True)):
        if output is None or total is None or (anchors is not None and anchors[index] is None):
            continue
        anchor = anchors[index] if anchors else None
        if not total.truth.is_floating_point():
            total.noise.logical_or_((output != total.truth) & (output != anchor[0] if anchor else True))
            continue
        errors = gaps(output, total.truth)
        if anchor is not None:
            torch.minimum(errors, gaps(output, anchor[0].float()).add_(anchor[1]), out=errors)
        torch.hypot(total.noise, errors, out=total.noise)


def noise_of(
    sums: Sequence[Expected | None], steps: Sequence[float], rounding: Rounding, answers: int = NOISE_RUNS + 1
) -> list[Expected | None]:
    """Turns sums into noise. Those of fewer runs give a lower bound, or an estimate if `answers` says how many."""
    expected: list[Expected | None] = []
    for total, step in zip(sums, steps, strict=True):
        if total is not None and total.truth.is_floating_point():
            least = rounding._replace(floor=max(rounding.floor, 2 * step))
            total = total._replace(noise=floored(_rms(total.noise.clone(), answers, step), total.truth, least))
        expected.append(total)
    return expected


def _rms(root_of_squares: torch.Tensor, runs: int, step: float) -> torch.Tensor:
    return root_of_squares.mul_((FLOAT32_NOISE_FACTOR if step < _FLOAT16_STEP / 4 else 1.0) / runs**0.5)


def row_axis_of(output: torch.Tensor, images: int, lengths: set[int]) -> int:
    first = int(output.dim() > 1 and len(output) == images)
    return next((axis for axis in range(first, output.dim()) if output.shape[axis] in lengths), -1)


def _with_ties(found: Sequence[Expected | None], others: Iterator[Sequence[torch.Tensor]]) -> list[Expected | None]:
    """Rows that a tie moves may change places. What still jumps once they are back in order is noise after all."""
    found, answers = list(found), [answer for answer in others if _jumps(answer, found)]
    if not answers:
        return found
    for index, due in enumerate(found):
        if due is not None and any(tuple(answer[index].shape) != due.shape for answer in answers):
            found[index] = None
    moved = _jumping_rows(answers, found)
    found = [
        due._replace(ties=numbered_runs(moved[due.truth.shape[:2]])) if due and due.row_axis >= 0 else due
        for due in found
    ]
    replaced = _jumping_rows(answers, found)
    for ordered in [in_the_truths_order(answer, found) for answer in answers]:
        for own, due in zip(ordered, found, strict=True):
            if own is None or due is None:
                continue
            if due.truth.is_floating_point():
                torch.maximum(due.noise, gaps(own, due.truth), out=due.noise)
            else:
                due.noise.logical_or_(own != due.truth)
                if due.row_axis >= 0:  # A row that another may replace may have any label.
                    due.noise.logical_or_(replaced[due.truth.shape[:2]][..., None])
    return found


def _jumped(own: torch.Tensor, due: Expected) -> torch.Tensor:
    return gaps(own, due.truth) > RMS_LIMIT * due.noise if due.truth.is_floating_point() else own != due.truth


def _jumps(answer: Sequence[torch.Tensor], expected: Sequence[Expected | None]) -> bool:
    if len(answer) != len(expected):
        return False
    ordered = zip(in_the_truths_order(answer, expected), expected, strict=True)
    return any(due is not None and (own is None or bool(_jumped(own, due).any())) for own, due in ordered)


def _jumping_rows(
    answers: Sequence[Sequence[torch.Tensor]], expected: Sequence[Expected | None]
) -> dict[tuple[int, ...], torch.Tensor]:
    """By the number of images and of rows."""
    found: dict[tuple[int, ...], torch.Tensor] = {}
    for answer in answers:
        for own, due in zip(in_the_truths_order(answer, expected), expected, strict=True):
            if own is not None and due is not None and due.row_axis >= 0:
                found[due.truth.shape[:2]] = _jumped(own, due).any(2) | found.get(due.truth.shape[:2], False)
    return found


def numbered_runs(marked: torch.Tensor) -> torch.Tensor:
    """Gives each run of marked neighbours a number above 0."""
    return ((~marked).cumsum(1) + 1) * marked
