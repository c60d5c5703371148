"""Measures how far rounding moves each value of a model's answer. docs/method.md gives the reasons.

Generated scripts hold the source of this file, so it depends on torch alone.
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
_NUDGE_STRIDE = 17
_FLOAT16_STEP, _BFLOAT16_STEP = 2.0**-10, 2.0**-7
# An output of such small values, with both signs, comes from no sigmoid.
_SMALL_OUTPUT = 2.0**-8
# Cutting a value short makes it smaller by 0.36 steps on average, and a product has two operands.
_STEPS_LOST_BY_TRUNCATING, _TRUNCATING_RUNS = 0.72, (2, 5, 7)


class Rounding(NamedTuple):
    """The rounding limits of one dtype."""

    step: float
    """The gap between 1 and the next representable value."""
    floor: float
    """The relative error that always counts as rounding."""
    smallest: float
    """Below this, hardware may round to zero."""
    may_truncate: bool = False
    """Some kernels cut the operands of a matrix product short, where others round them."""


def floored(noise: torch.Tensor, truth: torch.Tensor, rounding: Rounding) -> torch.Tensor:
    """Raises the noise, in place, to the minimum error that any value is allowed."""
    size = truth.abs().nan_to_num_(0, 0, 0)
    is_signed = bool((truth < 0).any())
    tail = SIGMOID_ERROR * (min(1.0, float(size.max()) / _SMALL_OUTPUT) if is_signed else 1.0)
    least = size.mul_(rounding.floor / RMS_LIMIT).clamp_(min=max(tail, rounding.smallest / RMS_LIMIT))
    return torch.maximum(noise.nan_to_num_(0), least, out=noise).clamp_(max=torch.finfo(torch.bfloat16).max)


def expected_without_noise(eager: torch.Tensor, truth: torch.Tensor, images: int, row_axis: int = -1) -> Expected:
    """Builds an `Expected` with zero noise. The truth is clamped to eager's dtype, for masks that use `finfo.min`."""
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
    moved = dense.view(-1)[int(torch.randint(_NUDGE_STRIDE, (), generator=generator)) :: _NUDGE_STRIDE]
    before, ups = moved.clone(), torch.randint(2, moved.shape, generator=generator, dtype=torch.int8)
    moved.addcmul_(before.nan_to_num(0, 0, 0), ups.to(moved.device) - 0.5, value=1.5 * step)  # By 0.75 steps.
    return lambda: moved.copy_(before)


def _shrink(values: torch.Tensor, share: float) -> Callable[[], Any]:
    """Makes the values smaller by that share, in place. Returns what undoes that."""
    before = values.to("cpu", copy=True)
    values.mul_(1 - share)
    return lambda: values.copy_(before)


Call = Callable[..., list[torch.Tensor]]
"""A function that takes a probe's inputs and a context manager factory, and returns the outputs on the CPU."""


@dataclass
class Measurement:
    """The noise on one probe, while it is being measured."""

    inputs: Any
    sums: list[Expected | None]
    """Each `noise` holds the root of the sum of the squared errors so far, or for labels whether any has differed."""
    choices: Choices
    steps: list[float]
    """The relative size of the weight perturbation, for each output."""
    runs: int = 0
    """The number of runs with perturbed weights in the sums, besides eager's unperturbed run."""
    anchors: list[tuple[torch.Tensor, torch.Tensor] | None] | None = None
    """If an earlier command began the sums, this pairs each current unperturbed output with its earlier sums."""

    def context(self, run: int) -> Callable[[], Any]:
        """Returns the context factory for one run. It forces the truth's choices and adds the sigmoid error."""
        is_watched = self.choices.by_place or self.choices.has_a_sigmoid
        return functools.partial(self.choices.holding, run) if is_watched else contextlib.nullcontext


@dataclass
class NoiseMeter:
    eager: Call
    truth: Call
    weights: Sequence[torch.Tensor]
    """The eager model's parameters, which are perturbed in place."""
    with_nudged_images: Callable[[Any, Callable[[torch.Tensor], Any]], Any]
    """A function that copies the inputs, and calls its second argument on each image tensor of the copy."""
    rounding: Rounding
    steps: list[float] = field(default_factory=list)
    """The relative size of the weight perturbation, for each output. The first probe decides it."""
    ever_moved: set[Key] = field(default_factory=set)

    def expected(self, inputs: Any, eager: Sequence[torch.Tensor], images: int) -> list[Expected | None]:
        """Returns the truth on one probe, with its full noise. `eager` is the model's unperturbed answer to it."""
        return self.finish(self.begin(inputs, eager, images), eager)

    def begin(self, inputs: Any, eager: Sequence[torch.Tensor], images: int) -> Measurement:
        """Computes the truth, and takes eager's own error as the first sample of the noise."""
        choices = Choices(self.ever_moved)
        try:
            truth = self.truth(inputs, choices.noting)
        except Exception:  # Some operators fail under a dispatch mode. Any other error is raised again.
            choices, truth = Choices(self.ever_moved), self.truth(inputs, contextlib.nullcontext)
        if len(truth) != len(eager):
            raise TypeError("The number of the model's outputs changes from call to call")
        held = self.eager(inputs, choices.holding) if choices.by_place else eager
        lengths = {choice.rows for choice in choices.by_place.values() if choice.rows and choice.rows > 1}
        sums = [
            expected_without_noise(out, true, images, row_axis_of(out, images, lengths))
            if out.shape == true.shape
            else None
            for out, true in zip(held, truth, strict=True)
        ]
        del truth
        measurement = Measurement(inputs, sums, choices, self.steps)
        self.steps = measurement.steps = self.steps or self._choose_steps(inputs, held, sums, measurement.context(1))
        _add_errors(held, sums, None)
        return measurement

    def can_pause(self, measurement: Measurement) -> bool:
        """Tells whether the sums alone are enough to resume from. A choice or a low-precision output needs more."""
        return not measurement.choices.by_place and set(measurement.steps) <= {self.rounding.step}

    def add_runs(self, measurements: Sequence[Measurement], runs: int) -> None:
        """Brings each measurement up to `runs` runs. The weights are perturbed once per run, for all the probes."""
        for run in range(min((measurement.runs for measurement in measurements), default=runs), runs):
            waiting = [measurement for measurement in measurements if measurement.runs == run]
            for step in sorted({step for measurement in waiting for step in measurement.steps}):
                with self._perturbed_weights(step, run):
                    for measurement in waiting:
                        answer = self._on_perturbed_images(measurement.inputs, step, run, measurement.context(run))
                        pairs = zip(measurement.sums, measurement.steps, strict=True)
                        _add_errors(
                            answer, [sums if size == step else None for sums, size in pairs], measurement.anchors
                        )
            for measurement in waiting:
                measurement.runs += 1

    def finish(self, measurement: Measurement, eager: Sequence[torch.Tensor]) -> list[Expected | None]:
        """Adds the remaining runs and the ties. Nothing is expected of an output whose shape depends on a tie."""
        self.add_runs([measurement], NOISE_RUNS)
        expected = noise_of(measurement.sums, measurement.steps, self.rounding)
        if not measurement.choices.by_place:
            return expected
        return _with_ties(expected, self._with_other_choices(measurement.inputs, eager, measurement.choices))

    @contextlib.contextmanager
    def _perturbed_weights(self, step: float, run: int) -> Iterator[None]:
        """Perturbs the weights temporarily. The run's number is the seed, so batching the runs changes no noise."""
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

    def _choose_steps(
        self, inputs: Any, eager: Sequence[torch.Tensor], sums: Sequence[Expected | None], context: Callable[[], Any]
    ) -> list[float]:
        """Chooses each output's perturbation size. A lower-precision output needs more to change its rounding."""
        steps, step = [self.rounding.step] * len(sums), self.rounding.step
        while step < _FLOAT16_STEP and step in steps:
            with self._perturbed_weights(step, 0):
                moved = self._on_perturbed_images(inputs, step, 0, context)
            step = min(16 * step, _BFLOAT16_STEP)
            for index, (out, other, total) in enumerate(zip(eager, moved, sums, strict=True)):
                if total is not None and total.truth.is_floating_point() and out.shape == other.shape:
                    out, other = (arranged(t, len(total.truth), total.row_axis).float() for t in (out, other))
                    explained = torch.maximum(8 * gaps(other, out), self.rounding.floor * total.truth.abs())
                    if 2 * int((gaps(out, total.truth) > explained).sum()) > out.numel():
                        steps[index] = step
        return steps

    def _with_other_choices(
        self, inputs: Any, eager: Sequence[torch.Tensor], choices: Choices
    ) -> Iterator[Sequence[torch.Tensor]]:
        """Yields equally valid answers, with ties broken differently. Scores tie if their allowed errors overlap."""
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
        for run in range(TIE_RUNS if any(choice.rows for choice in can_change) else 2 if can_change else 0):
            try:
                yield self.eager(inputs, functools.partial(breaking_ties, run))
            except torch.OutOfMemoryError:
                raise
            except (IndexError, RuntimeError):  # The model refuses that choice, so no correct file makes it.
                continue


def _add_errors(
    answer: Sequence[torch.Tensor],
    sums: Sequence[Expected | None],
    anchors: Sequence[tuple[torch.Tensor, torch.Tensor] | None] | None,
) -> None:
    """Adds an answer's errors to the sums, in place.

    With anchors, an error counts only as far as the perturbation and the earlier errors explain it.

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
    """Turns error sums into noise. Incomplete sums give a lower bound, or an estimate if `answers` is their count."""
    expected: list[Expected | None] = []
    for total, step in zip(sums, steps, strict=True):
        if total is not None and total.truth.is_floating_point():
            least = rounding._replace(floor=max(rounding.floor, 2 * step))
            total = total._replace(noise=floored(_rms(total.noise.clone(), answers, step), total.truth, least))
        expected.append(total)
    return expected


def _rms(root_of_squares: torch.Tensor, runs: int, step: float) -> torch.Tensor:
    """Turns a root of summed squares into an RMS, in place. Steps well below float16's get the float32 factor."""
    return root_of_squares.mul_((FLOAT32_NOISE_FACTOR if step < _FLOAT16_STEP / 4 else 1.0) / runs**0.5)


def row_axis_of(output: torch.Tensor, images: int, lengths: set[int]) -> int:
    """Returns the first non-batch axis whose length is that of a sort or a top-k (`lengths`), or -1."""
    first = int(output.dim() > 1 and len(output) == images)
    return next((axis for axis in range(first, output.dim()) if output.shape[axis] in lengths), -1)


def _with_ties(expected: Sequence[Expected | None], others: Iterator[Sequence[torch.Tensor]]) -> list[Expected | None]:
    """Marks the rows that ties may reorder. Any difference that remains once they are reordered becomes noise."""
    expected, answers = list(expected), [answer for answer in others if _has_jump(answer, expected)]
    if not answers:
        return expected
    for index, target in enumerate(expected):
        if target is not None and any(tuple(answer[index].shape) != target.shape for answer in answers):
            expected[index] = None
    moved = _jumping_rows(answers, expected)
    expected = [
        exp._replace(ties=numbered_runs(moved[exp.truth.shape[:2]])) if exp and exp.row_axis >= 0 else exp
        for exp in expected
    ]
    replaced = _jumping_rows(answers, expected)
    for ordered in [in_the_truths_order(answer, expected) for answer in answers]:
        for output, target in zip(ordered, expected, strict=True):
            if output is None or target is None:
                continue
            if target.truth.is_floating_point():
                torch.maximum(target.noise, gaps(output, target.truth), out=target.noise)
            else:
                target.noise.logical_or_(output != target.truth)
                if target.row_axis >= 0:  # A row that another may replace may have any label.
                    target.noise.logical_or_(replaced[target.truth.shape[:2]][..., None])
    return expected


def _jump_mask(out: torch.Tensor, expected: Expected) -> torch.Tensor:
    """Returns a mask of the values that differ from the truth by more than rounding explains."""
    return (
        gaps(out, expected.truth) > RMS_LIMIT * expected.noise
        if expected.truth.is_floating_point()
        else out != expected.truth
    )


def _has_jump(answer: Sequence[torch.Tensor], expected: Sequence[Expected | None]) -> bool:
    """Tells whether any output has the wrong shape, or differs from the truth by more than rounding explains."""
    if len(answer) != len(expected):
        return False
    ordered = zip(in_the_truths_order(answer, expected), expected, strict=True)
    return any(target is not None and (out is None or bool(_jump_mask(out, target).any())) for out, target in ordered)


def _jumping_rows(
    answers: Sequence[Sequence[torch.Tensor]], expected: Sequence[Expected | None]
) -> dict[tuple[int, ...], torch.Tensor]:
    """Returns masks of the rows that differ beyond rounding in any answer, keyed by (images, rows)."""
    jumped: dict[tuple[int, ...], torch.Tensor] = {}
    for answer in answers:
        for out, target in zip(in_the_truths_order(answer, expected), expected, strict=True):
            if out is not None and target is not None and target.row_axis >= 0:
                jumped[target.truth.shape[:2]] = _jump_mask(out, target).any(2) | jumped.get(
                    target.truth.shape[:2], False
                )
    return jumped


def numbered_runs(marked: torch.Tensor) -> torch.Tensor:
    """Gives each run of consecutive marked rows its own number above 0. Unmarked rows get 0."""
    return ((~marked).cumsum(1) + 1) * marked
