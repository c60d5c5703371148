"""Scores a model's answers to a validation set, image by image, and compares a file's scores with eager's."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vitbench.core.accuracy.worker.class_order import ClassOrder, best_class_order, class_orders
from vitbench.core.accuracy.worker.validation_set import ValidationSet
from vitbench.models.built import first_line
from vitbench.models.from_factory import user_function
from vitbench.records.accuracy import ClassLoss, Scores
from vitbench.records.answers import Answers
from vitbench.records.errors import UsageError
from vitbench.records.target import UserFunction

RECORD = np.dtype([("score", "f8"), ("top", "i4"), ("lead", "f4")])
"""The result for one image. `lead` is the top class's margin over the second, divided by the RMS of the scores."""
_CLASSES_NAMED, _IMAGES_TO_TRACE, _PARTS = 5, 16, 61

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
        if (output := answers.class_output) is None or (expected := answers.probes[0].due[output]) is None:
            raise UsageError("No output has a row of scores for each image, so there is no top class. Give --metric.")
        classes = expected.shape[1]
        fitting_names = names if names is not None and len(names) == classes else None
        return cls(output, classes, images, class_orders(images, names, classes), fitting_names)

    def fill(self, records: np.ndarray, start: int, batches: Batches, is_eager: bool) -> None:
        """Writes each image's top class and lead into `records`. The class is -1 where a score is NaN or +inf."""
        scores = torch.cat([outputs[self.output] for outputs in batches])[: len(records)].float()
        is_valid = ~(scores.isnan() | scores.isposinf()).any(1)
        best, finite = scores.topk(2).values, scores.nan_to_num(0, 0, 0)
        records["top"] = torch.where(is_valid, scores.argmax(1), -1).numpy()
        records["lead"] = ((best[:, 0] - best[:, 1]) / finite.square().mean(1).sqrt()).nan_to_num(0).numpy()

    def compared(self, eager: np.ndarray, file: np.ndarray, kept: np.ndarray, preprocessing: str) -> Scores:
        """Compares top-1 accuracy. Images are scored only now, as eager's top classes decide how labels are read."""
        order, doubt = best_class_order(self.orders, self.images.labels, eager["top"])
        targets = np.fromiter(map(order.indexes.__getitem__, self.images.labels), np.int32)[kept]
        eager, file = eager[kept], file[kept]
        for records in (eager, file):
            records["score"] = np.where(records["top"] >= 0, records["top"] == targets, np.nan)
        names = None if self.images.folders else self.class_names
        display_names = {index: names[index] if names else label for label, index in order.indexes.items()}
        changed = eager["top"] != file["top"]
        images, eager_hits, file_hits = (
            np.bincount(indexes, minlength=self.classes)
            for indexes in (targets, targets[eager["score"] == 1], targets[file["score"] == 1])
        )
        worst = [
            index for index in np.lexsort((images, file_hits - eager_hits)) if file_hits[index] < eager_hits[index]
        ]
        return replace(
            _summarise(eager, file, preprocessing),
            span=1.0,
            class_order=order.in_words,
            order_doubt=doubt,
            class_names=None if doubt else order.names(self.classes),
            scored_outputs=(self.output,),
            classes=self.classes,
            commonest_share=float(images.max() / len(targets)),
            worst_classes=tuple(
                ClassLoss(display_names[index], int(images[index]), int(eager_hits[index]), int(file_hits[index]))
                for index in worst[:_CLASSES_NAMED]
            ),
            changed=int(changed.sum()),
            widest_lead=float(eager["lead"][changed].max(initial=0)),
        )


def metric_of(metric: UserFunction) -> Callable[..., Any]:
    """Imports the user's metric, and checks that it takes (outputs, path)."""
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
    """The names of the model's outputs."""
    files: Sequence[str]
    read_outputs: set[int] = field(default_factory=set)

    def fill(self, records: np.ndarray, start: int, batches: Batches, is_eager: bool) -> None:
        """Writes each image's score into `records`. A failure is a usage error for eager, and NaN for a file."""
        for row, file in enumerate(self.files[start : start + len(records)]):
            try:
                score = float(self.function(self._outputs_of_image(batches, row), Path(file)))
            except Exception as error:
                if is_eager:
                    raise UsageError(f"The metric {self.metric} fails on {file}: {first_line(error)}") from error
                score = math.nan
            if is_eager and not math.isfinite(score):
                raise UsageError(f"The metric {self.metric} gives {score} on {file}. It must give a finite number.")
            records["score"][row] = score
            if is_eager and (start + row) % max(1, len(self.files) // _IMAGES_TO_TRACE) == 0:
                self._detect_read_outputs(batches, row, file, score)

    def compared(self, eager: np.ndarray, file: np.ndarray, kept: np.ndarray, preprocessing: str) -> Scores:
        return replace(
            _summarise(eager[kept], file[kept], preprocessing), scored_outputs=tuple(sorted(self.read_outputs))
        )

    def _detect_read_outputs(self, batches: Batches, row: int, file: str, score: float) -> None:
        """Records which outputs the metric reads: those whose corruption changes the score or makes it fail."""
        for index in set(range(len(self.names))) - self.read_outputs:
            for spoil in (
                torch.zeros_like,
                lambda values: values.reshape(len(values), -1).roll(1, 1).view(values.shape) * 2 + 1,
            ):
                try:
                    spoilt = [
                        [spoil(value) if i == index else value for i, value in enumerate(batch)] for batch in batches
                    ]
                    is_read = float(self.function(self._outputs_of_image(spoilt, row), Path(file))) != score
                except Exception:
                    is_read = True
                self.read_outputs.update([index] if is_read else [])

    def _outputs_of_image(self, batches: Batches, image: int) -> Any:
        """Returns one image's outputs as the metric takes them: a tuple, a single tensor, or a dict by name."""
        batch, row = divmod(image, len(batches[0][0]))
        outputs = [output[row].float() if output.is_floating_point() else output[row] for output in batches[batch]]
        if list(self.names) == [str(index) for index in range(len(outputs))]:
            return tuple(outputs)
        return outputs[0] if list(self.names) == [""] else dict(zip(self.names, outputs, strict=True))


def _summarise(eager: np.ndarray, file: np.ndarray, preprocessing: str) -> Scores:
    """Summarises eager's and the file's scores. A score that is not finite counts as the lowest one, at most 0."""
    is_known, is_scored = np.isfinite(eager["score"]), np.isfinite(file["score"])
    known = np.concatenate([eager["score"][is_known], file["score"][is_scored], [0.0]])
    eager_scores, file_scores = (
        np.where(is_known, eager["score"], known.min()),
        np.where(is_scored, file["score"], known.min()),
    )
    return Scores(
        images=len(eager),
        eager=float(eager_scores.mean()),
        file=float(file_scores.mean()),
        variance=float((eager_scores - file_scores).var()),
        span=float(known.max() - known.min()),
        preprocessing=preprocessing,
        unscored=int((is_known & ~is_scored).sum()),
        lowest=float(eager_scores.min()),
        eager_by_part=tuple(
            float(f"{eager_scores[start::_PARTS].mean():.7g}") for start in range(min(_PARTS, len(eager)))
        ),
    )
