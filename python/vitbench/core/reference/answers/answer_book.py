"""Writes what is expected on each probe to a file of its own, and keeps only figures. So one probe is in memory."""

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
    """Of one output on one probe."""

    sample: Expected
    """Some of the values of each image."""
    values: int
    """How many an image has."""
    squares: float
    noise: float
    eager_error: float
    is_finite: bool
    """All of the truth is."""
    eager_is_finite: bool
    top_classes: list[int] | None


@dataclass(frozen=True)
class Entry:
    probe: Probe
    outputs: tuple[_Figures | None, ...] = ()
    has_full_noise: bool = True
    """False where the file holds a lower bound on the noise, and the figures an estimate of it."""

    def is_unsound_beside(self, usual: "Entry") -> bool:
        """Whether eager's answer is not finite, unless the model masks some values of every answer."""
        pairs = ((own, other) for own, other in zip(self.outputs, usual.outputs, strict=True) if own and other)
        return any(not own.eager_is_finite or (other.is_finite and not own.is_finite) for own, other in pairs)


def thinned(due: Expected, most: int) -> Expected:
    """With about that many values of each image. The stride shares no factor with the shape, so all channels count."""
    width, values = due.truth.shape[2], math.prod(due.truth.shape[1:])
    if values <= most or width == 1:
        return due
    stride = next(each for each in count(-(-values // most)) if math.gcd(each, width) == 1)
    truth, noise = (each[..., ::stride].clone(memory_format=torch.contiguous_format) for each in (due.truth, due.noise))
    return due._replace(truth=truth, noise=noise, stride=due.stride * stride)


def thinned_for_a_hazard(expected: Sequence[Expected | None]) -> list[Expected | None]:
    return [due and thinned(due, _MOST_VALUES_OF_A_HAZARD) for due in expected]


class AnswerBook:
    def __init__(self, folder: str, names: Sequence[str], prefix: str = "answers") -> None:
        self._folder, self.names, self._prefix = Path(folder), list(names), prefix
        self._written: list[str] = []

    def add(self, probe: Probe, expected: Sequence[Expected | None], eager: Answer | None = None) -> Entry:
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
        figures = (due and _figures(due, own, probe) for due, own in zip(estimate, ordered, strict=True))
        return Entry(dataclasses.replace(probe, answers=name), tuple(figures), answers.so_far is None)

    def read(self, entry: Entry) -> ProbeAnswers:
        return probes.answers_of(str(self._folder), entry.probe)

    def rewrite(self, entry: Entry, answers: ProbeAnswers) -> Entry:
        """Replaces an entry's answers by the same ones with their full noise."""
        answer_files.write(self._folder / str(entry.probe.answers), answers)
        outputs = []
        for old, due in zip(entry.outputs, answers.expected, strict=True):
            new = due and _figures(due, None, entry.probe)
            outputs.append(dataclasses.replace(old, sample=new.sample, noise=new.noise) if old and new else None)
        return Entry(entry.probe, tuple(outputs))

    def close(self, checked: Sequence[Entry], hazards: Sequence[Entry]) -> Answers:
        """Entries that are in neither list are dropped."""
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
    probe = entry.probe
    due = (
        Due(own.sample.dtype, own.sample.shape, own.values, rms_limit(own.values) * own.noise / scale) if own else None
        for own, scale in zip(entry.outputs, scales, strict=False)
    )
    is_contiguous = all(tensor.is_contiguous() for tensor in tensors_of(probe.inputs))
    return ProbeInfo(
        probe.label,
        probe.varies,
        probe.timed_shape,
        probe.shape,
        probe.images,
        tuple(due),
        probe.user_images,
        is_contiguous,
    )


def _figures(due: Expected, eager: torch.Tensor | None, probe: Probe) -> _Figures:
    values, sample = math.prod(due.truth.shape[1:]), thinned(due, _MOST_VALUES_KEPT // max(1, len(due.truth)))
    if not due.truth.is_floating_point() or not values:
        return _Figures(sample, values, 0.0, 0.0, 0.0, True, True, None)

    def of_the_worst_image(errors: torch.Tensor) -> float:
        return max(map(norm_of, errors)) / math.sqrt(values)

    finite = due.truth.isfinite()
    has_classes = len(due.shape) == 2 and due.shape[0] == probe.images and values > 1
    return _Figures(
        sample,
        values,
        squares=norm_of(due.truth) ** 2 / due.truth.numel(),
        noise=of_the_worst_image(due.noise),
        eager_error=0.0 if eager is None else of_the_worst_image(gaps(eager, due.truth)),
        is_finite=bool(finite.all()),
        eager_is_finite=eager is None or bool((eager.isfinite() | ~finite).all()),
        top_classes=due.truth.flatten(1).argmax(1).tolist() if has_classes else None,
    )


def _scale(figures: Sequence[_Figures | None]) -> float:
    mean_square = statistics.fmean([own.squares for own in figures if own] or [0])
    return math.sqrt(mean_square) if 0 < mean_square < math.inf else 1.0


def _output(name: str, index: int, scale: float, usual: Sequence[Entry], checked: Sequence[Entry]) -> OutputInfo:
    known = [(entry.probe, own) for entry in usual if (own := entry.outputs[index])]
    if 2 * len(known) < len(usual):
        floating = any(own.sample.truth.is_floating_point() for entry in checked if (own := entry.outputs[index]))
        return OutputInfo(name, floating, is_compared=False)
    samples = [own.sample for _, own in known]
    if not samples[0].truth.is_floating_point():
        tied = sum(int(due.noise.sum()) for due in samples) / max(1, sum(due.noise.numel() for due in samples))
        return OutputInfo(name, floating=False, tied_share=tied)
    users = [(probe, own) for probe, own in known if probe.user_images] or []
    classes = Counter(
        top
        for probe, own in users or known
        for top, named in zip(own.top_classes or (), probe.user_images or "?" * probe.images, strict=False)
        if named
    )
    return OutputInfo(
        name,
        floating=True,
        response=statistics.median([*_responses(_with_cautious_noise(usual, index))] or [0.0]),
        eager_error=max(own.eager_error for _, own in known) / scale,
        constant_cosine=best_cosine([image.flatten() for _, own in users for image in own.sample.truth]),
        constant_top1=max(classes.values()) / classes.total() if classes else None,
        is_finite=all(own.eager_is_finite for entry in checked if (own := entry.outputs[index])),
    )


def _with_cautious_noise(entries: Sequence[Entry], index: int) -> list[Expected]:
    """An estimate from few runs is far too low in places, so it is raised to the full noise of the first probe."""
    known = [(entry.has_full_noise, output.sample) for entry in entries if (output := entry.outputs[index])]
    first = known[0][1].noise
    return [
        sample._replace(noise=torch.maximum(sample.noise, first))
        if not is_full and sample.noise.shape == first.shape
        else sample
        for is_full, sample in known
    ]


def _responses(samples: Sequence[Expected]) -> Iterator[float]:
    """The first image of each probe against that of the next, whatever their batches. A lone probe has its images."""
    images = [(due.truth[0], due.noise[0]) for due in samples if due.truth.numel()]
    if len(images) == 1:
        images = list(zip(samples[0].truth, samples[0].noise, strict=True))
    for (truth, noise), (other, _) in pairwise(images):
        values = min(truth.numel(), other.numel())
        truth, noise, other = (each.flatten()[None, None, :values] for each in (truth, noise, other))
        found = deviation(other, samples[0]._replace(truth=truth, noise=noise))
        yield min(share_of(found._replace(mismatches=0)), 1e30)
