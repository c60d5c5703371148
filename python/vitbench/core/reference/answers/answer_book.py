"""Writes each probe's expected outputs to a file and keeps only statistics, so that one probe is in memory at once."""

import dataclasses
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path

import torch

from vitbench.core.reference.answers.constant_answer import best_cosine
from vitbench.records.answers import Answers, Due, OutputInfo, ProbeInfo, Varies
from vitbench.records.limits import rms_limit
from vitbench.records.manifest import HAZARDS_FILE, PROBES_FILE
from vitbench.worker import answer_files, probes
from vitbench.worker.answer_files import ProbeAnswers
from vitbench.worker.expected import Expected, deviation, gaps, in_the_truths_order, share_of
from vitbench.worker.probes import Answer, Probe, norm_of
from vitbench.worker.structure import tensors_of

_MOST_VALUES_KEPT, _MOST_VALUES_OF_A_HAZARD = 1 << 17, 1 << 20


@dataclass(frozen=True)
class _Figures:
    """Summary statistics of one output on one probe."""

    sample: Expected
    """A subsample of each image's values."""
    values: int
    """The number of values per image."""
    squares: float
    noise: float
    eager_error: float
    is_finite: bool
    """Whether every value of the truth is finite."""
    eager_is_finite: bool
    top_classes: list[int] | None


@dataclass(frozen=True)
class Entry:
    probe: Probe
    outputs: tuple[_Figures | None, ...] = ()
    has_full_noise: bool = True
    """False where the file holds a lower bound on the noise, and the figures an estimate of it."""

    def is_unsound_beside(self, usual: "Entry") -> bool:
        """Whether eager's answer is not finite, or the truth is not while `usual`'s is (so masks do not count)."""
        pairs = ((output, base) for output, base in zip(self.outputs, usual.outputs, strict=True) if output and base)
        return any(not output.eager_is_finite or (base.is_finite and not output.is_finite) for output, base in pairs)


def thinned(expected: Expected, max_values: int) -> Expected:
    """Subsamples each image to about `max_values`. The stride is coprime with the width, so all channels count."""
    width, values = expected.truth.shape[2], math.prod(expected.truth.shape[1:])
    if values <= max_values or width == 1:
        return expected
    stride = next(step for step in count(-(-values // max_values)) if math.gcd(step, width) == 1)
    truth, noise = (
        part[..., ::stride].clone(memory_format=torch.contiguous_format) for part in (expected.truth, expected.noise)
    )
    return expected._replace(truth=truth, noise=noise, stride=expected.stride * stride)


def thinned_for_a_hazard(expected: Sequence[Expected | None]) -> list[Expected | None]:
    return [output and thinned(output, _MOST_VALUES_OF_A_HAZARD) for output in expected]


class AnswerBook:
    def __init__(self, folder: str, names: Sequence[str], prefix: str = "answers") -> None:
        self._folder, self.names, self._prefix = Path(folder), list(names), prefix
        self._written: list[str] = []

    def add(self, probe: Probe, expected: Sequence[Expected | None], eager: Answer | None = None) -> Entry:
        """Writes a probe's expected outputs to a file, subsampled if the probe is a hazard, and returns its entry."""
        kept = thinned_for_a_hazard(expected) if probe.varies is Varies.OUTSIDE else expected
        return self.add_answers(probe, ProbeAnswers(kept), kept, eager)

    def add_answers(
        self, probe: Probe, answers: ProbeAnswers, estimate: Sequence[Expected | None], eager: Answer | None
    ) -> Entry:
        """The entry's figures come from `estimate`, which differs from the answers while their noise is incomplete."""
        if len(estimate) != len(self.names):
            raise TypeError("The number of the model's outputs changes from call to call")
        self._written.append(name := f"{self._prefix}-{len(self._written)}.pt")
        answer_files.write(self._folder / name, answers)
        ordered = in_the_truths_order(eager, estimate) if eager else [None] * len(estimate)
        figures = (output and _figures(output, actual, probe) for output, actual in zip(estimate, ordered, strict=True))
        return Entry(dataclasses.replace(probe, answers=name), tuple(figures), answers.so_far is None)

    def read(self, entry: Entry) -> ProbeAnswers:
        return probes.answers_of(str(self._folder), entry.probe)

    def rewrite(self, entry: Entry, answers: ProbeAnswers) -> Entry:
        """Replaces an entry's answers by the same ones with their full noise."""
        answer_files.write(self._folder / str(entry.probe.answers), answers)
        outputs = []
        for old, expected in zip(entry.outputs, answers.expected, strict=True):
            new = expected and _figures(expected, None, entry.probe)
            outputs.append(dataclasses.replace(old, sample=new.sample, noise=new.noise) if old and new else None)
        return Entry(entry.probe, tuple(outputs))

    def close(self, checked: Sequence[Entry], hazards: Sequence[Entry]) -> Answers:
        """Saves the index files of the probes and hazards, deletes the answers of all others, and returns a summary."""
        for name in set(self._written) - {entry.probe.answers for entry in [*checked, *hazards]}:
            (self._folder / name).unlink()
        usual = [entry for entry in checked if entry.probe.varies in (Varies.DRAWN, Varies.USERS)] or checked
        scales = [_scale([entry.outputs[index] for entry in usual]) for index in range(len(self.names))]
        for file, entries in ((PROBES_FILE, checked), (HAZARDS_FILE, hazards)):
            probes.save(self._folder / file, self.names, scales, [entry.probe for entry in entries])
        return Answers(
            outputs=tuple(_output(name, index, scales[index], usual, checked) for index, name in enumerate(self.names)),
            probes=tuple(described(entry, scales) for entry in checked),
            hazards=tuple(described(entry, scales) for entry in hazards),
            has_full_noise=all(entry.has_full_noise for entry in [*checked, *hazards]),
        )


def described(entry: Entry, scales: Sequence[float]) -> ProbeInfo:
    """Summarises an entry's probe, with the RMS error that each output may have relative to its scale."""
    probe = entry.probe
    outputs = (
        Due(stats.sample.dtype, stats.sample.shape, stats.values, rms_limit(stats.values) * stats.noise / scale)
        if stats
        else None
        for stats, scale in zip(entry.outputs, scales, strict=False)
    )
    is_contiguous = all(tensor.is_contiguous() for tensor in tensors_of(probe.inputs))
    return ProbeInfo(
        probe.label,
        probe.varies,
        probe.timed_shape,
        probe.shape,
        probe.images,
        tuple(outputs),
        probe.user_images,
        is_contiguous,
    )


def _figures(expected: Expected, eager: torch.Tensor | None, probe: Probe) -> _Figures:
    values, sample = (
        math.prod(expected.truth.shape[1:]),
        thinned(expected, _MOST_VALUES_KEPT // max(1, len(expected.truth))),
    )
    if not expected.truth.is_floating_point() or not values:
        return _Figures(sample, values, 0.0, 0.0, 0.0, True, True, None)

    def worst_rms(errors: torch.Tensor) -> float:
        return max(map(norm_of, errors)) / math.sqrt(values)

    finite = expected.truth.isfinite()
    has_classes = len(expected.shape) == 2 and expected.shape[0] == probe.images and values > 1
    return _Figures(
        sample,
        values,
        squares=norm_of(expected.truth) ** 2 / expected.truth.numel(),
        noise=worst_rms(expected.noise),
        eager_error=0.0 if eager is None else worst_rms(gaps(eager, expected.truth)),
        is_finite=bool(finite.all()),
        eager_is_finite=eager is None or bool((eager.isfinite() | ~finite).all()),
        top_classes=expected.truth.flatten(1).argmax(1).tolist() if has_classes else None,
    )


def _scale(figures: Sequence[_Figures | None]) -> float:
    """Returns the RMS value of an output over several probes, or 1 where that is zero or not finite."""
    mean_square = statistics.fmean([stats.squares for stats in figures if stats] or [0])
    return math.sqrt(mean_square) if 0 < mean_square < math.inf else 1.0


def _output(name: str, index: int, scale: float, usual: Sequence[Entry], checked: Sequence[Entry]) -> OutputInfo:
    """Summarises one output: its response to the input, eager's error, and how well a constant answer would score."""
    usual_stats = [(entry.probe, stats) for entry in usual if (stats := entry.outputs[index])]
    if 2 * len(usual_stats) < len(usual):
        floating = any(stats.sample.truth.is_floating_point() for entry in checked if (stats := entry.outputs[index]))
        return OutputInfo(name, floating, is_compared=False)
    samples = [stats.sample for _, stats in usual_stats]
    if not samples[0].truth.is_floating_point():
        tied = sum(int(out.noise.sum()) for out in samples) / max(1, sum(out.noise.numel() for out in samples))
        return OutputInfo(name, floating=False, tied_share=tied)
    users = [(probe, stats) for probe, stats in usual_stats if probe.user_images] or []
    classes = Counter(
        top
        for probe, stats in users or usual_stats
        for top, named in zip(stats.top_classes or (), probe.user_images or "?" * probe.images, strict=False)
        if named
    )
    return OutputInfo(
        name,
        floating=True,
        response=statistics.median([*_responses(_samples_with_raised_noise(usual, index))] or [0.0]),
        eager_error=max(stats.eager_error for _, stats in usual_stats) / scale,
        constant_cosine=best_cosine([image.flatten() for _, stats in users for image in stats.sample.truth]),
        constant_top1=max(classes.values()) / classes.total() if classes else None,
        is_finite=all(stats.eager_is_finite for entry in checked if (stats := entry.outputs[index])),
    )


def _samples_with_raised_noise(entries: Sequence[Entry], index: int) -> list[Expected]:
    """Returns an output's samples. Noise from few runs can be far too low, so it is raised to the first probe's."""
    known = [(entry.has_full_noise, output.sample) for entry in entries if (output := entry.outputs[index])]
    first = known[0][1].noise
    return [
        sample._replace(noise=torch.maximum(sample.noise, first))
        if not is_full and sample.noise.shape == first.shape
        else sample
        for is_full, sample in known
    ]


def _responses(samples: Sequence[Expected]) -> Iterator[float]:
    """Yields how far the first images of consecutive probes differ in their outputs, as a share of the error limit.

    The probes' batch sizes may differ. Where there is only one probe, its images are compared with one another.
    """
    images = [(sample.truth[0], sample.noise[0]) for sample in samples if sample.truth.numel()]
    if len(images) == 1:
        images = list(zip(samples[0].truth, samples[0].noise, strict=True))
    for (truth, noise), (other, _) in pairwise(images):
        values = min(truth.numel(), other.numel())
        truth, noise, other = (part.flatten()[None, None, :values] for part in (truth, noise, other))
        distance = deviation(other, samples[0]._replace(truth=truth, noise=noise))
        yield min(share_of(distance._replace(mismatches=0)), 1e30)
