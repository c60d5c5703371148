"""Measures how far a case lies from eager over all the images. A budget is judged on these figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vitbench.core.parity.assessments import distances
from vitbench.core.parity.standard import image_names
from vitbench.records.answers import Answers, OutputInfo, ProbeInfo
from vitbench.records.launch import Check, ImageDistance
from vitbench.records.limits import TOP1_CONFIDENCE


@dataclass(frozen=True)
class OutputLoss:
    output: OutputInfo
    by_cosine: list[tuple[float, str]]
    """Each image's lowest cosine over all calls, with its name. The worst comes first."""
    agreements: list[tuple[float, str]]
    """Each image's lowest agreement with eager's labels or top class, with its name, in the images' order."""
    has_one_label: bool
    """Whether this output has a single label or top class for each image."""

    @property
    def kept(self) -> float:
        return sum(share for share, _ in self.agreements)

    @property
    def share(self) -> float:
        return self.kept / len(self.agreements)

    def share_between(self, confidence: float = TOP1_CONFIDENCE) -> tuple[float, float]:
        """Returns the Clopper-Pearson interval of the share on similar images. Each end has the given confidence."""
        from scipy.special import betaincinv

        kept, lost = self.kept, len(self.agreements) - self.kept
        low = float(betaincinv(kept, lost + 1, 1 - confidence)) if kept else 0.0
        return low, float(betaincinv(kept + 1, lost, confidence)) if lost else 1.0


@dataclass(frozen=True)
class Losses:
    outputs: tuple[OutputLoss, ...]
    images: int

    @classmethod
    def of(cls, answers: Answers, checks: Sequence[Check], include: Callable[[ProbeInfo], bool]) -> "Losses":
        """Computes the losses on the probes that `include` accepts. Images that only pad a batch are left out."""
        included = [check for check in checks if check.failure is None and include(answers.probes[check.probe])]
        probes = [answers.probes[probe] for probe in {check.probe for check in included}]
        images = sum(probe.images - probe.user_images.count(None) for probe in probes)
        return cls(tuple(_loss(answers, included, index) for index in range(len(answers.outputs))), images)

    @property
    def with_cosine(self) -> list[OutputLoss]:
        """The outputs that have a cosine, worst first."""
        return sorted((loss for loss in self.outputs if loss.by_cosine), key=lambda loss: loss.by_cosine[0])

    @property
    def with_classes(self) -> list[OutputLoss]:
        """The outputs with class scores, worst first. If some are named logits, the rest count as embeddings."""
        matrices = [loss for loss in self.outputs if loss.agreements and loss.output.constant_top1 is not None]
        return sorted(
            [loss for loss in matrices if "logits" in loss.output.name] or matrices, key=lambda loss: loss.share
        )

    @property
    def with_labels(self) -> list[OutputLoss]:
        return [loss for loss in self.outputs if loss.agreements and not loss.output.floating]


def _loss(answers: Answers, checks: Sequence[Check], index: int) -> OutputLoss:
    calls: dict[tuple[int, int, str], list[ImageDistance]] = {}
    for check, distance in distances(answers, checks, index):
        probe = answers.probes[check.probe]
        for row, (name, image) in enumerate(zip(image_names(probe, distance), distance.images, strict=True)):
            if name is not None or not probe.user_images:
                calls.setdefault((check.probe, row, name or "a drawn image"), []).append(image)

    def min_per_image(figure: str) -> list[tuple[float, str]]:
        per_image = {key: [getattr(image, figure) for image in images] for key, images in sorted(calls.items())}
        return [(min(values), name) for (_, _, name), values in per_image.items() if None not in values]

    output, expected = answers.outputs[index], answers.probes[0].due[index]
    return OutputLoss(
        output,
        sorted(min_per_image("cosine")),
        min_per_image("agreement"),
        output.floating or not expected or expected.values == 1,
    )
