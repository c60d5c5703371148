"""Scores a model's answers to a validation set, image by image, and holds a file's scores against eager's."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vitbench.core.accuracy.worker.class_order import ClassOrder, chosen_by, class_orders
from vitbench.core.accuracy.worker.validation_set import ValidationSet
from vitbench.models.built import first_line
from vitbench.models.from_factory import user_function
from vitbench.records.accuracy import ClassLoss, Scores
from vitbench.records.answers import Answers
from vitbench.records.errors import UsageError
from vitbench.records.target import UserFunction

RECORD = np.dtype([("score", "f8"), ("top", "i4"), ("lead", "f4")])
"""Of one image. `lead` is that of its top class over its second, over the RMS of its scores."""
_CLASSES_NAMED, _IMAGES_TO_SEE_WHAT_IS_READ, _PARTS = 5, 16, 61

Batches = Sequence[Sequence[torch.Tensor]]
"""The outputs of some calls, each in the model's order, on the CPU and with a row for each image."""


@dataclass(frozen=True)
class TopOne:
    output: int
    classes: int
    images: ValidationSet
    orders: Sequence[ClassOrder]
    class_names: Sequence[str] | None

    @classmethod
    def of(cls, answers: Answers, images: ValidationSet, names: Sequence[str] | None) -> "TopOne":
        if (output := answers.class_output) is None or (due := answers.probes[0].due[output]) is None:
            raise UsageError("No output has a row of scores for each image, so there is no top class. Give --metric.")
        classes = due.shape[1]
        fitting_names = names if names is not None and len(names) == classes else None
        return cls(output, classes, images, class_orders(images, names, classes), fitting_names)

    def fill(self, records: np.ndarray, start: int, batches: Batches, is_eager: bool) -> None:
        scores = torch.cat([outputs[self.output] for outputs in batches])[: len(records)].float()
        is_sound = ~(scores.isnan() | scores.isposinf()).any(1)
        best, finite = scores.topk(2).values, scores.nan_to_num(0, 0, 0)
        records["top"] = torch.where(is_sound, scores.argmax(1), -1).numpy()
        records["lead"] = ((best[:, 0] - best[:, 1]) / finite.square().mean(1).sqrt()).nan_to_num(0).numpy()

    def compared(self, eager: np.ndarray, own: np.ndarray, kept: np.ndarray, preprocessing: str) -> Scores:
        """The scores are worked out here, because eager's answers on the whole set decide how the labels are read."""
        order, doubt = chosen_by(self.orders, self.images.labels, eager["top"])
        wanted = np.fromiter(map(order.indexes.__getitem__, self.images.labels), np.int32)[kept]
        eager, own = eager[kept], own[kept]
        for records in (eager, own):
            records["score"] = np.where(records["top"] >= 0, records["top"] == wanted, np.nan)
        names = None if self.images.folders else self.class_names
        shown = {index: names[index] if names else label for label, index in order.indexes.items()}
        changed = eager["top"] != own["top"]
        images, of_eager, of_file = (
            np.bincount(each, minlength=self.classes)
            for each in (wanted, wanted[eager["score"] == 1], wanted[own["score"] == 1])
        )
        worst = [index for index in np.lexsort((images, of_file - of_eager)) if of_file[index] < of_eager[index]]
        return replace(
            _means(eager, own, preprocessing),
            span=1.0,
            class_order=order.in_words,
            order_doubt=doubt,
            scored_outputs=(self.output,),
            classes=self.classes,
            commonest_share=float(images.max() / len(wanted)),
            worst_classes=tuple(
                ClassLoss(shown[index], int(images[index]), int(of_eager[index]), int(of_file[index]))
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
    read_outputs: set[int] = field(default_factory=set)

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
            if is_eager and (start + row) % max(1, len(self.files) // _IMAGES_TO_SEE_WHAT_IS_READ) == 0:
                self._note_what_it_reads(batches, row, file, score)

    def compared(self, eager: np.ndarray, own: np.ndarray, kept: np.ndarray, preprocessing: str) -> Scores:
        return replace(_means(eager[kept], own[kept], preprocessing), scored_outputs=tuple(sorted(self.read_outputs)))

    def _note_what_it_reads(self, batches: Batches, row: int, file: str, score: float) -> None:
        """An output is scored if other values in it change the score, or make the metric fail."""
        for index in set(range(len(self.names))) - self.read_outputs:
            for spoil in (
                torch.zeros_like,
                lambda values: values.reshape(len(values), -1).roll(1, 1).view(values.shape) * 2 + 1,
            ):
                try:
                    spoilt = [[spoil(each) if at == index else each for at, each in enumerate(own)] for own in batches]
                    is_read = float(self.function(self._of_one_image(spoilt, row), Path(file))) != score
                except Exception:
                    is_read = True
                self.read_outputs.update([index] if is_read else [])

    def _of_one_image(self, batches: Batches, image: int) -> Any:
        batch, row = divmod(image, len(batches[0][0]))
        own = [each[row].float() if each.is_floating_point() else each[row] for each in batches[batch]]
        if list(self.names) == [str(index) for index in range(len(own))]:
            return tuple(own)
        return own[0] if list(self.names) == [""] else dict(zip(self.names, own, strict=True))


def _means(eager: np.ndarray, own: np.ndarray, preprocessing: str) -> Scores:
    is_known, is_scored = np.isfinite(eager["score"]), np.isfinite(own["score"])
    known = np.concatenate([eager["score"][is_known], own["score"][is_scored], [0.0]])
    of_eager, of_file = np.where(is_known, eager["score"], known.min()), np.where(is_scored, own["score"], known.min())
    return Scores(
        images=len(eager),
        eager=float(of_eager.mean()),
        file=float(of_file.mean()),
        variance=float((of_eager - of_file).var()),
        span=float(known.max() - known.min()),
        preprocessing=preprocessing,
        unscored=int((is_known & ~is_scored).sum()),
        lowest=float(of_eager.min()),
        eager_by_part=tuple(float(f"{of_eager[start::_PARTS].mean():.7g}") for start in range(min(_PARTS, len(eager)))),
    )
