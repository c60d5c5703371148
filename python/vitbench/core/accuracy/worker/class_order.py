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

_BY_INDEX = "or give a CSV whose labels are the classes' numbers."


@dataclass(frozen=True)
class ClassOrder:
    indexes: dict[str, int]
    """By label."""
    in_words: str
    is_inferred: bool = True


def class_orders(images: ValidationSet, names: Sequence[str] | None, classes: int) -> list[ClassOrder]:
    """Each way in which the labels can be read, with the usual one first. Eager's answers tell which is meant.

    `names` are the model's own. Those of a head that has since been replaced do not count.
    """
    if bare := [file for file, label in zip(images.files, images.labels, strict=True) if not label]:
        raise UsageError(
            f"{len(bare):,} images of {images.path} have no label: {listed(bare, 3)}. "
            "Put each into its class's folder or give its label in the CSV, or give --metric."
        )
    labels = sorted(set(images.labels))
    are_numbers = all(re.fullmatch(r"[0-9]{1,9}(\.0*)?", label) for label in labels)
    if names is not None and len(names) == classes:
        known = _indexes_by_name(names)
        found = {label: known.get(label) or known.get(_plain(label), set()) for label in labels}
        if all(len(each) == 1 for each in found.values()):
            indexes = {label: min(each) for label, each in found.items()}
            return [ClassOrder(indexes, "by the model's own class names", is_inferred=False)]
        if any(found.values()) and not are_numbers:
            odd = listed([repr(label) for label, each in found.items() if len(each) != 1], 4)
            raise UsageError(
                f"Some labels of {images.path} are class names of the model, and {odd} names no one class. "
                f"Rename that, {_BY_INDEX}"
            )
    if not images.folders and (negative := [label for label in labels if re.fullmatch(r"-[0-9]+(\.0*)?", label)]):
        raise UsageError(
            f"{images.path} has the label {negative[0]}, which may stand for a class or for no label. "
            "Take out the rows that have no label, and number the classes from 0."
        )
    by_number = _by_their_numbers(labels, classes) if are_numbers else []
    if are_numbers and not images.folders:
        if not by_number:
            numbers = [int(float(label)) for label in labels]
            raise UsageError(
                f"{images.path} has the label {max(numbers)}, and the model's classes are 0 to {classes - 1}."
            )
        return by_number
    spellings = {label: label if images.folders else _plain(label) for label in [*labels, *images.folders]}
    ordered = sorted(set(spellings.values()))
    if len(ordered) != classes:
        if by_number:
            return by_number
        raise UsageError(
            f"{images.path} has {len(ordered)} classes and the model {classes}, and their names do not match, so "
            f"their order is unknown. Give all of the classes, {_BY_INDEX}"
        )
    places = {name: index for index, name in enumerate(ordered)}
    as_text = ClassOrder(
        {label: places[spellings[label]] for label in labels}, "in sorted order, as torchvision takes them"
    )
    return [as_text, *(order for order in by_number if order.indexes != as_text.indexes)]


def _by_their_numbers(labels: Sequence[str], classes: int) -> list[ClassOrder]:
    numbers = {label: int(float(label)) for label in labels}
    return [
        ClassOrder({label: number - first for label, number in numbers.items()}, words)
        for first, words in ((0, "by their numbers"), (1, "by their numbers, counted from 1"))
        if first <= min(numbers.values()) and max(numbers.values()) < classes + first
    ]


def chosen_by(orders: Sequence[ClassOrder], labels: Sequence[str], tops: np.ndarray) -> tuple[ClassOrder, str | None]:
    """The reading under which eager's top classes are right most often, and why it is in doubt, if it is."""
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
    """Where eager gives some labels each other's classes. A weak model merges classes, and does not exchange them."""
    answers: dict[str, Counter[int]] = {}
    for label, top in zip(labels, tops.tolist(), strict=True):
        answers.setdefault(label, Counter())[top] += 1
    usual = {label: counts.most_common(1)[0] for label, counts in answers.items()}
    takers = Counter(top for top, _ in usual.values())
    moved = {
        label: count
        for label, (top, count) in usual.items()
        if top != order.indexes[label] and takers[top] == 1 and 2 * count > answers[label].total()
    }
    vacated = {order.indexes[label] for label in moved}
    exchanged = {label: count for label, count in moved.items() if usual[label][0] in vacated}
    is_much_of_the_set = sum(exchanged.values()) >= max(MIN_IMAGES_AGAINST_CLASS_ORDER, len(labels) / 10)
    if not is_much_of_the_set and sum(count >= MIN_IMAGES_AGAINST_CLASS_ORDER for count in exchanged.values()) < 2:
        return None
    examples = [f"{label!r} as class {usual[label][0]} and not {order.indexes[label]}" for label in exchanged]
    return f"The labels were matched {order.in_words}, and eager contradicts that: it sees {listed(examples, 3)}."


def _plain(name: str) -> str:
    """A minus sign is no hyphen."""
    spaced = re.sub(r"_|(?<=.)-|-(?![0-9])", " ", unicodedata.normalize("NFKC", name).strip())
    return " ".join(spaced.casefold().split())


def _indexes_by_name(names: Sequence[str]) -> dict[str, set[int]]:
    """A class may have several names, as "tench, Tinca tinca" has. A whole name comes before such a part."""
    parts: dict[str, set[int]] = {}
    wholes: dict[str, set[int]] = {}
    for index, name in enumerate(names):
        for spelling in (name, _plain(name)):
            wholes.setdefault(spelling, set()).add(index)
        for part in name.split(","):
            parts.setdefault(_plain(part), set()).add(index)
    return {**parts, **wholes, **{synset: {index} for index, synset in enumerate(_synsets(names))}}


def _synsets(names: Sequence[str]) -> list[str]:
    """ImageNet's own folders are named so."""
    if len(names) == 1000 and names[0].startswith("tench") and names[-1].startswith("toilet"):
        with contextlib.suppress(ImportError):
            from timm.data import ImageNetInfo

            return list(ImageNetInfo().label_names())
    return []
