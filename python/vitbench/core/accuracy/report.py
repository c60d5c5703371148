"""The table of `--validation`."""

from collections.abc import Sequence

from vitbench.core.presenting import wording
from vitbench.records.result import Accuracy, CaseResult
from vitbench.records.target import EAGER
from vitbench.records.words import points_text

_HEADER = ("images", "eager", "file", "drop in points", "90% interval", "allowed")


def table(cases: Sequence[CaseResult]) -> list[list[str]]:
    """Returns a header and a row for each file, or for eager where it is alone. It is empty if nothing was scored."""
    scored = _scored(cases)
    if not scored:
        return []
    rows = [[f"accuracy ({scored[0][1].metric or 'top-1'})", *_HEADER]]
    rows += [[wording.name(case), *_cells(accuracy)] for case, accuracy in scored]
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def notes(cases: Sequence[CaseResult]) -> list[str]:
    """Returns the lines below the table: the preprocessing, how labels were matched, and the worst classes."""
    lines = []
    for _, accuracy in _scored(cases)[:1]:
        lines += [f"The images were preprocessed with {accuracy.preprocessing}."] if accuracy.preprocessing else []
        lines += [f"Their labels were matched {accuracy.class_order}."] if accuracy.class_order else []
    for case, accuracy in _scored(cases):
        if accuracy.worst_classes:
            lost = (f"{loss.name} ({loss.eager} → {loss.file} of {loss.images})" for loss in accuracy.worst_classes)
            lines.append(f"{wording.name(case)} loses most in: {', '.join(lost)}.")
    return lines


def in_words(accuracy: Accuracy) -> str:
    images, eager, file, drop, interval, _ = _cells(accuracy)
    return f"On {images} images, eager scores {eager} and the file {file}: a drop of {drop} points ({interval})."


def _scored(cases: Sequence[CaseResult]) -> list[tuple[CaseResult, Accuracy]]:
    """Returns the cases that have an accuracy. Eager is left out, unless it is the only one."""
    scored = [(case, case.accuracy) for case in cases if case.accuracy]
    return [pair for pair in scored if pair[0].format != EAGER] or scored


def _cells(accuracy: Accuracy) -> list[str]:
    return [
        f"{accuracy.images:,}",
        *(f"{score:.4g}" if accuracy.metric else f"{score:.2%}" for score in (accuracy.eager, accuracy.file)),
        points_text(accuracy.eager - accuracy.file),
        " to ".join(map(points_text, accuracy.drop_interval)),
        "" if accuracy.max_drop is None else points_text(accuracy.max_drop),
    ]
