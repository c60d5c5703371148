"""Measures a model's noise a few runs at a time, so that a probe gets no more runs than its verdict needs."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TypeVar

from vitbench.records.limits import NOISE_RUNS
from vitbench.worker.answer_files import NoiseSoFar, ProbeAnswers
from vitbench.worker.choices import Choices
from vitbench.worker.expected import Expected, in_the_truths_order
from vitbench.worker.noise import Measurement, NoiseMeter, Rounding, noise_of
from vitbench.worker.probes import Probe

T = TypeVar("T")
_MOST_VALUES_IN_MEMORY = 1 << 24


def begun(meter: NoiseMeter, measurement: Measurement) -> ProbeAnswers:
    """Returns the answers of a measurement so far. Until it has all its runs, their noise is a lower bound."""
    expected = noise_of(measurement.sums, measurement.steps, meter.rounding)
    if measurement.runs == NOISE_RUNS:
        return ProbeAnswers(expected)
    sums = [total.noise if total else None for total in measurement.sums]
    return ProbeAnswers(expected, NoiseSoFar(measurement.runs, sums, measurement.choices.has_a_sigmoid))


def resumed(meter: NoiseMeter, probe: Probe, answers: ProbeAnswers, *, may_have_changed: bool) -> Measurement:
    """Rebuilds a paused noise measurement from its stored sums.

    `may_have_changed` says that the sums were begun in an earlier command, by what may be another model.
    """
    assert answers.so_far is not None
    choices, sums = Choices(set()), answers.sums
    choices.has_a_sigmoid = answers.so_far.has_a_sigmoid
    measurement = Measurement(probe.inputs, sums, choices, [meter.rounding.step] * len(sums), answers.so_far.runs)
    if may_have_changed:
        plain = in_the_truths_order(meter.eager(probe.inputs), sums)
        measurement.anchors = [
            None if output is None or total is None else (output, total.noise.clone())
            for output, total in zip(plain, sums, strict=True)
        ]
    return measurement


def updated(answers: ProbeAnswers, meter: NoiseMeter, measurement: Measurement) -> ProbeAnswers:
    now = begun(meter, measurement)
    return dataclasses.replace(answers, expected=now.expected, so_far=now.so_far)


def estimate(answers: ProbeAnswers, rounding: Rounding) -> Sequence[Expected | None]:
    """Returns the expected outputs with the likely noise, not its lower bound. Use it for figures, never verdicts."""
    if answers.so_far is None:
        return answers.expected
    return noise_of(answers.sums, [rounding.step] * len(answers.expected), rounding, answers.so_far.runs + 1)


def in_batches(items: Sequence[T], values: Sequence[int]) -> Iterator[list[T]]:
    """Yields groups of probes whose answers fit in memory together. `values` holds each probe's number of values."""
    batch: list[T] = []
    total = 0
    for item, count in zip(items, values, strict=True):
        if batch and total + count > _MOST_VALUES_IN_MEMORY:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += count
    if batch:
        yield batch
