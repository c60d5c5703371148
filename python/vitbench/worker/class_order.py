"""Matches a validation set's labels with a model's classes."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from vitbench.records.errors import UsageError
from vitbench.records.words import listed
from vitbench.worker.validation_set import ValidationSet

_BY_INDEX = "or give a CSV whose labels are the classes' numbers."


@dataclass(frozen=True)
class ClassOrder:
    indexes: dict[str, int]
    """By label."""
    in_words: str


def class_order(images: ValidationSet, names: Sequence[str] | None, classes: int) -> ClassOrder:
    """`names` are the model's own. Those of a head that has since been replaced do not count."""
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
            return ClassOrder({label: min(each) for label, each in found.items()}, "by the model's own class names")
        if any(found.values()) and not are_numbers:
            odd = listed([repr(label) for label, each in found.items() if len(each) != 1], 4)
            raise UsageError(
                f"Some labels of {images.path} are class names of the model, and {odd} names no one class. "
                f"Rename that, {_BY_INDEX}"
            )
    if are_numbers and not images.folders:
        indexes = {label: int(float(label)) for label in labels}
        if max(indexes.values()) >= classes:
            raise UsageError(
                f"{images.path} has the label {max(indexes.values())}, and the model's classes are 0 to {classes - 1}."
            )
        return ClassOrder(indexes, "by their numbers")
    spellings = {label: label if images.folders else _plain(label) for label in [*labels, *images.folders]}
    ordered = sorted(set(spellings.values()))
    if len(ordered) != classes:
        raise UsageError(
            f"{images.path} has {len(ordered)} classes and the model {classes}, and their names do not match, so "
            f"their order is unknown. Give all of the classes, {_BY_INDEX}"
        )
    places = {name: index for index, name in enumerate(ordered)}
    return ClassOrder(
        {label: places[spellings[label]] for label in labels}, "in sorted order, as torchvision takes them"
    )


def _plain(name: str) -> str:
    return " ".join(re.sub(r"[_-]", " ", unicodedata.normalize("NFKC", name)).casefold().split())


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
