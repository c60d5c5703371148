"""How far a case lies from eager image by image: the figures that a budget is held against."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vitbench.judging.parity import Rule
from vitbench.records.launch import Check, ImageDistance, Output
from vitbench.records.manifest import OutputInfo, ProbeInfo

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Image:
    """One image's part of one output, at its worst over all calls."""

    name: str
    cosine: float | None
    size_ratio: float | None
    eagers_class: int | None
    keeps_class: bool


@dataclass(frozen=True)
class OutputLoss:
    output: OutputInfo
    images: tuple[Image, ...]

    @property
    def by_cosine(self) -> list[tuple[float, str]]:
        """The worst first."""
        return sorted((image.cosine, image.name) for image in self.images if image.cosine is not None)

    @property
    def cosine(self) -> float | None:
        return next((cosine for cosine, _ in self.by_cosine), None)

    @property
    def size_ratio(self) -> float:
        return statistics.median([image.size_ratio for image in self.images if image.size_ratio is not None] or [1])

    @property
    def has_classes(self) -> bool:
        return bool(self.images) and all(image.eagers_class is not None for image in self.images)

    @property
    def kept(self) -> int:
        return sum(image.keeps_class for image in self.images)

    @property
    def top1(self) -> float:
        return self.kept / len(self.images)

    @property
    def constant_top1(self) -> float:
        return max(Counter(image.eagers_class for image in self.images).values()) / len(self.images)

    @property
    def top1_at_least(self) -> float:
        """Clopper and Pearson's lower limit."""
        from scipy.special import betaincinv

        return float(betaincinv(self.kept, len(self.images) - self.kept + 1, 1 - CONFIDENCE)) if self.kept else 0.0


@dataclass(frozen=True)
class Losses:
    """Of every floating output, on the user's images. Where there are none, on the ordinary drawn ones."""

    outputs: tuple[OutputLoss, ...]
    images: int
    are_drawn: bool

    @classmethod
    def of(cls, rule: Rule, checks: Sequence[Check]) -> "Losses":
        probes = dict(enumerate(rule.facts.probes))
        names = {index: probe.user_images for index, probe in probes.items() if probe.user_images}
        if are_drawn := not names:
            ordinary = (index for index, probe in probes.items() if probe.timed_shape and not probe.plain)
            names = dict.fromkeys(ordinary, ("a drawn image",) * rule.facts.images)
        whole = [check for check in checks if len(check.outputs) == len(rule.bounds)]
        calls = {probe: own for probe in names if (own := [check for check in whole if check.probe == probe])}
        outputs = []
        for index, output in enumerate(rule.facts.outputs):
            images = (
                image
                for probe, own in calls.items()
                for image in _images(
                    probes[probe], names[probe], rule.eager[probe][index], [check.outputs[index] for check in own]
                )
            )
            outputs += [OutputLoss(output, tuple(images))] if output.floating else []
        return cls(tuple(outputs), sum(name is not None for probe in calls for name in names[probe]), are_drawn)

    @property
    def with_cosine(self) -> list[OutputLoss]:
        """The worst first, like the next."""
        return sorted((each for each in self.outputs if each.cosine is not None), key=lambda each: each.by_cosine[0])

    @property
    def with_classes(self) -> list[OutputLoss]:
        """Any output with a row an image. Where some are called logits, the others are taken for embeddings."""
        matrices = sorted((each for each in self.outputs if each.has_classes), key=lambda each: each.top1)
        return [each for each in matrices if "logits" in each.output.name] or matrices


def _images(probe: ProbeInfo, names: Sequence[str | None], eager: Output, calls: Sequence[Output]) -> Iterator[Image]:
    eagers = eager.distance.images if eager.distance else ()
    answers = [call.distance.images for call in calls if call.distance and len(call.distance.images) == len(eagers)]
    if len(names) != len(eagers):  # The output does not divide as the images do.
        names = [probe.label] * len(eagers)
    for name, wanted, *own in zip(names, eagers, *answers, strict=True):
        if name is not None and own:
            yield _at_its_worst(name, wanted, own)


def _at_its_worst(name: str, eager: ImageDistance, calls: Sequence[ImageDistance]) -> Image:
    worst = min(calls, key=lambda call: call.cosine or 0)
    keeps_class = all(call.top_class == eager.top_class for call in calls)
    return Image(name, worst.cosine, worst.size_ratio, eager.top_class, keeps_class)
