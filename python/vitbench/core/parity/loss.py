"""How far a case lies from eager over all the images: the figures of a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vitbench.core.parity.assessments import distances
from vitbench.core.parity.standard import names_of
from vitbench.records.answers import Answers, OutputInfo, ProbeInfo
from vitbench.records.launch import Check, ImageDistance
from vitbench.records.limits import TOP1_CONFIDENCE


@dataclass(frozen=True)
class OutputLoss:
    output: OutputInfo
    by_cosine: list[tuple[float, str]]
    """Each image at its worst over all calls, with its name. The worst comes first."""
    agreements: list[tuple[float, str]]
    """Likewise, of its labels or its top class. They come in the images' order."""
    has_one_label: bool
    """An image has one label or one top class in it."""

    @property
    def kept(self) -> float:
        return sum(share for share, _ in self.agreements)

    @property
    def share(self) -> float:
        return self.kept / len(self.agreements)

    def share_between(self, confidence: float = TOP1_CONFIDENCE) -> tuple[float, float]:
        """On other such images, by Clopper and Pearson. Each end has that confidence."""
        from scipy.special import betaincinv

        kept, lost = self.kept, len(self.agreements) - self.kept
        low = float(betaincinv(kept, lost + 1, 1 - confidence)) if kept else 0.0
        return low, float(betaincinv(kept + 1, lost, confidence)) if lost else 1.0


@dataclass(frozen=True)
class Losses:
    outputs: tuple[OutputLoss, ...]
    images: int

    @classmethod
    def of(cls, answers: Answers, checks: Sequence[Check], counts: Callable[[ProbeInfo], bool]) -> "Losses":
        """Of the probes that count. An image that only fills a batch of the user's does not."""
        own = [check for check in checks if check.failure is None and counts(answers.probes[check.probe])]
        probes = [answers.probes[probe] for probe in {check.probe for check in own}]
        images = sum(probe.images - probe.user_images.count(None) for probe in probes)
        return cls(tuple(_loss(answers, own, index) for index in range(len(answers.outputs))), images)

    @property
    def with_cosine(self) -> list[OutputLoss]:
        """The worst first."""
        return sorted((each for each in self.outputs if each.by_cosine), key=lambda each: each.by_cosine[0])

    @property
    def with_classes(self) -> list[OutputLoss]:
        """The worst first, of those with a row of scores an image. Beside logits, the others are embeddings."""
        matrices = [each for each in self.outputs if each.agreements and each.output.constant_top1 is not None]
        return sorted(
            [each for each in matrices if "logits" in each.output.name] or matrices, key=lambda each: each.share
        )

    @property
    def with_labels(self) -> list[OutputLoss]:
        return [each for each in self.outputs if each.agreements and not each.output.floating]


def _loss(answers: Answers, checks: Sequence[Check], index: int) -> OutputLoss:
    calls: dict[tuple[int, int, str], list[ImageDistance]] = {}
    for check, distance in distances(answers, checks, index):
        probe = answers.probes[check.probe]
        for row, (name, image) in enumerate(zip(names_of(probe, distance), distance.images, strict=True)):
            if name is not None or not probe.user_images:
                calls.setdefault((check.probe, row, name or "a drawn image"), []).append(image)

    def least(figure: str) -> list[tuple[float, str]]:
        seen = {key: [getattr(image, figure) for image in own] for key, own in sorted(calls.items())}
        return [(min(own), name) for (_, _, name), own in seen.items() if None not in own]

    output, due = answers.outputs[index], answers.probes[0].due[index]
    return OutputLoss(
        output, sorted(least("cosine")), least("agreement"), output.floating or not due or due.values == 1
    )
