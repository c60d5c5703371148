"""Matches a validation set's labels with a model's classes."""

import contextlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vitbench.core.accuracy.worker.validation_set import ValidationSet
from vitbench.records.errors import UsageError
from vitbench.records.limits import CLASS_ORDER_DEVIATIONS, MIN_IMAGES_AGAINST_CLASS_ORDER
from vitbench.records.words import listed

_CSV_REMEDY = "or give a CSV whose labels are the classes' numbers."


@dataclass(frozen=True)
class ClassOrder:
    indexes: dict[str, int]
    """The class index of each label."""
    in_words: str
    is_inferred: bool = True

    def names(self, classes: int) -> tuple[str, ...] | None:
        """Returns the labels in the model's order, unless some are missing or they only repeat the indexes."""
        by_index = {index: label for label, index in self.indexes.items()}
        are_names = len(by_index) == classes and any(label != str(index) for index, label in by_index.items())
        return tuple(by_index[index] for index in range(classes)) if are_names else None


def class_orders(images: ValidationSet, names: Sequence[str] | None, classes: int) -> list[ClassOrder]:
    """Returns each way to map the labels to class indexes, the usual one first. Eager's answers tell which is meant.

    `names` are the model's class names. They are ignored if their count is off, as after the head was replaced.
    """
    if unlabelled := [file for file, label in zip(images.files, images.labels, strict=True) if not label]:
        raise UsageError(
            f"{len(unlabelled):,} images of {images.path} have no label: {listed(unlabelled, 3)}. "
            "Put each into its class's folder or give its label in the CSV, or give --metric."
        )
    labels = sorted(set(images.labels))
    are_numbers = all(re.fullmatch(r"[0-9]{1,9}(\.0*)?", label) for label in labels)
    if names is not None and len(names) == classes:
        known = _indexes_by_name(names)
        matches = {label: known.get(label) or known.get(_normalise(label), set()) for label in labels}
        if all(len(candidates) == 1 for candidates in matches.values()):
            indexes = {label: min(candidates) for label, candidates in matches.items()}
            return [ClassOrder(indexes, "by the model's own class names", is_inferred=False)]
        if any(matches.values()) and not are_numbers:
            unmatched = listed([repr(label) for label, candidates in matches.items() if len(candidates) != 1], 4)
            raise UsageError(
                f"Some labels of {images.path} are class names of the model, and {unmatched} names no one class. "
                f"Rename that, {_CSV_REMEDY}"
            )
    if not images.folders and (negative := [label for label in labels if re.fullmatch(r"-[0-9]+(\.0*)?", label)]):
        raise UsageError(
            f"{images.path} has the label {negative[0]}, which may stand for a class or for no label. "
            "Take out the rows that have no label, and number the classes from 0."
        )
    by_number = _numeric_orders(labels, classes) if are_numbers else []
    if are_numbers and not images.folders:
        if not by_number:
            numbers = [int(float(label)) for label in labels]
            raise UsageError(
                f"{images.path} has the label {max(numbers)}, and the model's classes are 0 to {classes - 1}."
            )
        return by_number
    spellings = {label: label if images.folders else _normalise(label) for label in [*labels, *images.folders]}
    ordered = sorted(set(spellings.values()))
    if len(ordered) != classes:
        if by_number:
            return by_number
        raise UsageError(
            f"{images.path} has {len(ordered)} classes and the model {classes}, and their names do not match, so "
            f"their order is unknown. Give all of the classes, {_CSV_REMEDY}"
        )
    positions = {name: index for index, name in enumerate(ordered)}
    as_text = ClassOrder(
        {label: positions[spellings[label]] for label in labels}, "in sorted order, as torchvision takes them"
    )
    return [as_text, *(order for order in by_number if order.indexes != as_text.indexes)]


def _numeric_orders(labels: Sequence[str], classes: int) -> list[ClassOrder]:
    """Reads the labels as class numbers counted from 0 and from 1, and returns the readings that fit."""
    numbers = {label: int(float(label)) for label in labels}
    return [
        ClassOrder({label: number - first for label, number in numbers.items()}, words)
        for first, words in ((0, "by their numbers"), (1, "by their numbers, counted from 1"))
        if first <= min(numbers.values()) and max(numbers.values()) < classes + first
    ]


def best_class_order(
    orders: Sequence[ClassOrder], labels: Sequence[str], tops: np.ndarray
) -> tuple[ClassOrder, str | None]:
    """Returns the order under which eager's top classes are right most often, and any reason to doubt it."""
    right = [np.fromiter(map(order.indexes.__getitem__, labels), np.int32) == tops for order in orders]
    best, *others = sorted(range(len(orders)), key=lambda index: -right[index].sum())
    for other in others:
        won, lost = int((right[best] & ~right[other]).sum()), int((right[other] & ~right[best]).sum())
        if won - lost < CLASS_ORDER_DEVIATIONS * math.sqrt(won + lost) + 1:
            return orders[best], (
                f"The labels can be matched {orders[best].in_words} or {orders[other].in_words}, and eager's answers "
                f"do not tell which is meant: it scores {right[best].mean():.1%} and {right[other].mean():.1%}."
            )
    return orders[best], _contradiction(orders[best], labels, tops) if orders[best].is_inferred else None


def _contradiction(order: ClassOrder, labels: Sequence[str], tops: np.ndarray) -> str | None:
    """Returns a message if eager swaps the classes of some labels. A weak model merges classes, but swaps none."""
    answers: dict[str, Counter[int]] = {}
    for label, top in zip(labels, tops.tolist(), strict=True):
        answers.setdefault(label, Counter())[top] += 1
    usual = {label: counts.most_common(1)[0] for label, counts in answers.items()}
    labels_per_class = Counter(top for top, _ in usual.values())
    moved = {
        label: count
        for label, (top, count) in usual.items()
        if top != order.indexes[label] and labels_per_class[top] == 1 and 2 * count > answers[label].total()
    }
    vacated = {order.indexes[label] for label in moved}
    exchanged = {label: count for label, count in moved.items() if usual[label][0] in vacated}
    is_much_of_the_set = sum(exchanged.values()) >= max(MIN_IMAGES_AGAINST_CLASS_ORDER, len(labels) / 10)
    if not is_much_of_the_set and sum(count >= MIN_IMAGES_AGAINST_CLASS_ORDER for count in exchanged.values()) < 2:
        return None
    examples = [f"{label!r} as class {usual[label][0]} and not {order.indexes[label]}" for label in exchanged]
    return f"The labels were matched {order.in_words}, and eager contradicts that: it sees {listed(examples, 3)}."


def _normalise(name: str) -> str:
    """Folds case, and turns underscores and hyphens into spaces. A number's leading minus sign is kept."""
    spaced = re.sub(r"_|(?<=.)-|-(?![0-9])", " ", unicodedata.normalize("NFKC", name).strip())
    return " ".join(spaced.casefold().split())


def _indexes_by_name(names: Sequence[str]) -> dict[str, set[int]]:
    """Maps names to class indexes. A full name ("tench, Tinca tinca") wins over one of its comma-separated parts."""
    parts: dict[str, set[int]] = {}
    wholes: dict[str, set[int]] = {}
    for index, name in enumerate(names):
        for spelling in (name, _normalise(name)):
            wholes.setdefault(spelling, set()).add(index)
        for part in name.split(","):
            parts.setdefault(_normalise(part), set()).add(index)
    return {**parts, **wholes, **{synset: {index} for index, synset in enumerate(_synsets(names))}}


def _synsets(names: Sequence[str]) -> list[str]:
    """Returns the WordNet ids that name ImageNet's folders, if `names` are ImageNet's classes and timm is there."""
    if len(names) == 1000 and names[0].startswith("tench") and names[-1].startswith("toilet"):
        with contextlib.suppress(ImportError):
            from timm.data import ImageNetInfo

            return list(ImageNetInfo().label_names())
    return []
