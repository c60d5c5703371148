"""The table of `--validation`."""

from collections.abc import Sequence

from vitbench.core.presenting import wording
from vitbench.records.result import Accuracy, CaseResult
from vitbench.records.target import EAGER
from vitbench.records.words import points_text

_HEADER = ("images", "eager", "file", "drop in points", "90% interval", "allowed")


def table(cases: Sequence[CaseResult]) -> list[list[str]]:
    """The header and a row for each file, or for eager where it is alone. Empty where nothing was scored."""
    scored = _scored(cases)
    if not scored:
        return []
    rows = [[f"accuracy ({scored[0][1].metric or 'top-1'})", *_HEADER]]
    rows += [[wording.name(case), *_cells(own)] for case, own in scored]
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def notes(cases: Sequence[CaseResult]) -> list[str]:
    lines = []
    for _, own in _scored(cases)[:1]:
        lines += [f"The images were preprocessed with {own.preprocessing}."] if own.preprocessing else []
        lines += [f"Their labels were matched {own.class_order}."] if own.class_order else []
    for case, own in _scored(cases):
        if own.worst_classes:
            lost = (f"{each.name} ({each.eager} → {each.file} of {each.images})" for each in own.worst_classes)
            lines.append(f"{wording.name(case)} loses most in: {', '.join(lost)}.")
    return lines


def in_words(own: Accuracy) -> str:
    images, eager, file, drop, interval, _ = _cells(own)
    return f"On {images} images, eager scores {eager} and the file {file}: a drop of {drop} points ({interval})."


def _scored(cases: Sequence[CaseResult]) -> list[tuple[CaseResult, Accuracy]]:
    scored = [(case, case.accuracy) for case in cases if case.accuracy]
    return [each for each in scored if each[0].format != EAGER] or scored


def _cells(own: Accuracy) -> list[str]:
    return [
        f"{own.images:,}",
        *(f"{each:.4g}" if own.metric else f"{each:.2%}" for each in (own.eager, own.file)),
        points_text(own.eager - own.file),
        " to ".join(map(points_text, own.drop_interval)),
        "" if own.max_drop is None else points_text(own.max_drop),
    ]
