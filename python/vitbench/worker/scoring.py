"""Scores a model's answers to a validation set, image by image, and holds a file's scores against eager's."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vitbench.records.accuracy import ClassLoss, Scores
from vitbench.records.answers import Answers
from vitbench.records.errors import UsageError
from vitbench.records.target import UserFunction
from vitbench.worker.class_order import class_order
from vitbench.worker.models.built import first_line
from vitbench.worker.models.from_factory import user_function
from vitbench.worker.validation_set import ValidationSet

RECORD = np.dtype([("score", "f8"), ("top", "i4"), ("lead", "f4")])
"""Of one image. `lead` is that of its top class over its second, over the RMS of its scores."""
_CLASSES_NAMED = 5

Batches = Sequence[Sequence[torch.Tensor]]
"""The outputs of some calls, each in the model's order, on the CPU and with a row for each image."""


@dataclass(frozen=True)
class TopOne:
    output: int
    classes: int
    wanted: np.ndarray
    """Each image's class."""
    names: dict[int, str]
    order: str

    @classmethod
    def of(cls, answers: Answers, rows: int, images: ValidationSet, names: Sequence[str] | None) -> "TopOne":
        fitting = [
            (index, due.shape[1])
            for index, (output, due) in enumerate(zip(answers.outputs, answers.probes[0].due, strict=True))
            if output.floating and due and len(due.shape) == 2 and due.shape[0] == rows and due.shape[1] > 1
        ]
        if not fitting:
            raise UsageError("No output has a row of scores for each image, so there is no top class. Give --metric.")
        output, classes = min(fitting, key=lambda each: "logits" not in answers.outputs[each[0]].name)
        order = class_order(images, names, classes)
        wanted = np.fromiter(map(order.indexes.__getitem__, images.labels), np.int32)
        is_numbered = names is not None and len(names) == classes and not images.folders
        shown = {index: names[index] if names and is_numbered else label for label, index in order.indexes.items()}
        return cls(output, classes, wanted, shown, order.in_words)

    def fill(self, records: np.ndarray, start: int, batches: Batches, is_eager: bool) -> None:
        scores = torch.cat([outputs[self.output] for outputs in batches])[: len(records)].float()
        is_sound = ~(scores.isnan() | scores.isposinf()).any(1)
        best, finite = scores.topk(2).values, scores.nan_to_num(0, 0, 0)
        records["top"] = torch.where(is_sound, scores.argmax(1), -1).numpy()
        records["lead"] = ((best[:, 0] - best[:, 1]) / finite.square().mean(1).sqrt()).nan_to_num(0).numpy()
        records["score"] = np.where(
            is_sound.numpy(), records["top"] == self.wanted[start : start + len(records)], np.nan
        )

    def described(self, scores: Scores, eager: np.ndarray, own: np.ndarray, kept: np.ndarray) -> Scores:
        wanted, changed = self.wanted[kept], eager["top"] != own["top"]
        images, of_eager, of_file = (
            np.bincount(each, minlength=self.classes)
            for each in (wanted, wanted[eager["score"] == 1], wanted[own["score"] == 1])
        )
        worst = [index for index in np.lexsort((images, of_file - of_eager)) if of_file[index] < of_eager[index]]
        return replace(
            scores,
            span=1.0,
            class_order=self.order,
            classes=self.classes,
            commonest_share=float(images.max() / len(wanted)),
            worst_classes=tuple(
                ClassLoss(self.names[index], int(images[index]), int(of_eager[index]), int(of_file[index]))
                for index in worst[:_CLASSES_NAMED]
            ),
            changed=int(changed.sum()),
            widest_lead=float(eager["lead"][changed].max(initial=0)),
        )


def metric_of(metric: UserFunction) -> Callable[..., Any]:
    function = user_function(metric)
    try:
        inspect.signature(function).bind("outputs", "path")
    except TypeError as error:
        raise UsageError(f"A metric takes (outputs, path), and {metric.name}() does not: {error}.") from None
    return function


@dataclass(frozen=True)
class ByMetric:
    metric: UserFunction
    function: Callable[..., Any]
    names: Sequence[str]
    """Of the outputs."""
    files: Sequence[str]

    def fill(self, records: np.ndarray, start: int, batches: Batches, is_eager: bool) -> None:
        """A metric that fails on eager's answer is at fault itself, and one that fails on a file's alone is not."""
        for row, file in enumerate(self.files[start : start + len(records)]):
            try:
                score = float(self.function(self._of_one_image(batches, row), Path(file)))
            except Exception as error:
                if is_eager:
                    raise UsageError(f"The metric {self.metric} fails on {file}: {first_line(error)}") from error
                score = math.nan
            if is_eager and not math.isfinite(score):
                raise UsageError(f"The metric {self.metric} gives {score} on {file}. It must give a finite number.")
            records["score"][row] = score

    def described(self, scores: Scores, eager: np.ndarray, own: np.ndarray, kept: np.ndarray) -> Scores:
        return scores

    def _of_one_image(self, batches: Batches, image: int) -> Any:
        batch, row = divmod(image, len(batches[0][0]))
        own = [each[row].float() if each.is_floating_point() else each[row] for each in batches[batch]]
        if list(self.names) == [str(index) for index in range(len(own))]:
            return tuple(own)
        return own[0] if list(self.names) == [""] else dict(zip(self.names, own, strict=True))


def compared(
    scorer: TopOne | ByMetric, eager: np.ndarray, own: np.ndarray, kept: np.ndarray, preprocessing: str
) -> Scores:
    """Over the images that are kept."""
    eager, own = eager[kept], own[kept]
    is_known, is_scored = np.isfinite(eager["score"]), np.isfinite(own["score"])
    known = np.concatenate([eager["score"][is_known], own["score"][is_scored], [0.0]])
    of_eager, of_file = np.where(is_known, eager["score"], known.min()), np.where(is_scored, own["score"], known.min())
    scores = Scores(
        images=len(eager),
        eager=float(of_eager.mean()),
        file=float(of_file.mean()),
        variance=float((of_eager - of_file).var()),
        span=float(known.max() - known.min()),
        preprocessing=preprocessing,
        unscored=int((is_known & ~is_scored).sum()),
    )
    return scorer.described(scores, eager, own, kept)
