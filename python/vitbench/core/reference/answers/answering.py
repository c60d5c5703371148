"""The two ways to learn what is expected on a probe: from a model and its truth, or from two answers alone."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from vitbench import models
from vitbench.core.reference.answers.estimated_noise import NoiseEstimate
from vitbench.models.built import first_line
from vitbench.records.answers import Varies
from vitbench.records.limits import PLAIN_IMAGE_NOISE_FACTOR
from vitbench.records.words import Precision
from vitbench.worker.drawing import with_changed_images
from vitbench.worker.expected import Expected
from vitbench.worker.noise import NoiseMeter, Rounding
from vitbench.worker.probes import Answer, EagerCall, Probe, rounding_of
from vitbench.worker.refusals import lacks_memory
from vitbench.worker.structure import Inputs


class Answerer(Protocol):
    def __call__(self, probe: Probe, eager: Answer) -> list[Expected | None]:
        """Returns the expected outputs for a probe, given the eager model's unperturbed answer to it."""


class Truth:
    """The model in float64, or in float32 where it fails in that. It moves to the CPU once a GPU has no room for it."""

    def __init__(self, build: Callable[[], torch.nn.Module], device: str) -> None:
        self._build, self.device = build, device
        self._caller: EagerCall | None = None
        self.float64_problem: str | None = None

    def __call__(self, inputs: Inputs, context: Callable[[], Any] = contextlib.nullcontext) -> Answer:
        while True:
            try:
                self._caller = self._caller or self._widened()
                return self._caller(inputs, context)
            except Exception as error:
                if lacks_memory(error) and self.device != "cpu":
                    self.device = "cpu"
                elif lacks_memory(error) or self.float64_problem or context is not contextlib.nullcontext:
                    raise
                else:
                    self.float64_problem = first_line(error)
            self._caller = None

    def _widened(self) -> EagerCall:
        dtype = torch.float32 if self.float64_problem else torch.float64
        return EagerCall(models.widened(self._build().to(self.device), dtype), self.device, dtype)


def noise_meter(eager: EagerCall, truth: Truth, precision: Precision) -> NoiseMeter:
    weights = [parameter.data for parameter in eager.module.parameters()]
    return NoiseMeter(eager, truth, weights, with_changed_images, rounding_of(precision))


def measured(eager: EagerCall, truth: Truth, precision: Precision) -> Answerer:
    """Returns an answerer that measures each probe's noise by running the model again."""
    meter = noise_meter(eager, truth, precision)
    return lambda probe, answer: meter.expected(probe.inputs, answer, probe.images)


def estimated(
    truth: Callable[[Inputs], Answer],
    other: Callable[[Inputs], Answer] | None,
    usual: Sequence[Probe],
    rounding: Rounding,
    share: float = 1.0,
) -> Answerer:
    """Returns an answerer that estimates the noise from the gap between `truth` and `other` on the usual probes.

    `other` answers as a correct file might. The answer that is passed to the answerer must be the truth's.
    """

    def sample(inputs: Inputs, answer: Answer | None = None) -> tuple[Answer, Answer | None]:
        return answer or truth(inputs), other and other(inputs)

    samples = functools.partial(map, sample, [probe.inputs for probe in usual])
    estimate = NoiseEstimate(samples, rounding, share)
    return lambda probe, answer: estimate.expected(
        sample(probe.inputs, answer),
        answer,
        probe.images,
        PLAIN_IMAGE_NOISE_FACTOR if probe.varies is Varies.PLAIN else 1.0,
    )


def in_order(
    truth: Callable[[Inputs], Answer] | None,
    other: Callable[[Inputs], Answer],
    chosen: Sequence[Probe],
    rounding: Rounding,
    share: float = 1.0,
) -> list[tuple[Answer, list[Expected | None]]]:
    """Runs a stateful model once per probe, in order, and returns each of `other`'s answers with what is expected.
    No call can be repeated on such a model. Where `truth` is None, `other`'s answers stand in for it.
    """
    answers = [other(probe.inputs) for probe in chosen]
    samples = [
        (truth(probe.inputs) if truth else answer, answer) for probe, answer in zip(chosen, answers, strict=True)
    ]
    estimate = NoiseEstimate(lambda: samples, rounding, share)
    return [
        (sample[1], estimate.expected(sample, sample[1], probe.images))
        for probe, sample in zip(chosen, samples, strict=True)
    ]
