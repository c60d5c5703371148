"""Why a user's file does not answer as the model does: it is a part of it, was saved in training, or is just wrong."""

import dataclasses
import shlex
from collections.abc import Sequence

from vitbench.records.case import Model
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding
from vitbench.records.limits import MAX_SHARE_OF_MATCHING_WEIGHTS, MIN_ERROR_OF_OTHER_WEIGHTS
from vitbench.records.user_file import Candidate, MismatchSearch
from vitbench.records.words import Weights

# Both sides round, and a match only picks the advice: the verdict that follows it comes from the parity rule.
_FLOORS = 5
# Healthy int8 comes this far from an output on a drawn image, and unrelated values come twice as far.
_ERROR_OF_A_LOSSY_FILE = 0.7
_TORCH_ON_BATCH_NORM = "more than 1 value per channel when training"
_EVAL = "Call model.eval() before exporting it."
_FACTORY = "Give --model a factory whose module computes just what the file does."


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    message: str
    remedy: str
    excuses: bool = False
    """The file was held against the wrong thing, so its answers were not checked. Otherwise it is to blame."""

    def added_to(self, finding: Finding) -> Finding:
        return Finding(finding.kind, f"{finding.message}\n{self.message}", self.remedy)


def diagnosis_of(evidence: Evidence, error: float | None, *, is_lossy: bool) -> Diagnosis | None:
    """Why a user's file answers wrongly, where that is known. `error` is None where none could be measured."""
    if (likeness := evidence.likeness) is None or (facts := evidence.reference.facts) is None:
        return None
    model, tolerance = evidence.case.reference.model, _FLOORS * evidence.case.reference.precision.floor
    if (training := _training_mode(evidence, likeness, tolerance)) is not None:
        return Diagnosis(training, _EVAL)
    if _is_whole(likeness.checked, tolerance):
        return None  # It goes wrong only on other probes, or in later calls.
    match = _other_outputs(likeness, model, tolerance) or _part(likeness, model, tolerance)
    if match is None and is_lossy and not _has_checked_form(likeness):
        match = _other_outputs(likeness, model, _ERROR_OF_A_LOSSY_FILE)
    if match is not None:
        # A file with swapped outputs, or a lost last step, could pass for the model. So that is no excuse.
        remedy = match.remedy if match.excuses else f"Do not ship this file, unless that is meant. {match.remedy}"
        return dataclasses.replace(match, remedy=remedy)
    if evidence.case.target.exporter is not None:
        return None  # It was given the model's weights.
    if _is_whole(likeness.checked, MIN_ERROR_OF_OTHER_WEIGHTS):
        return None  # It has them, in a narrower type, and goes wrong on other probes.
    return _other_weights(likeness.share_of_weights, error, facts.weights)


def _training_mode(evidence: Evidence, likeness: MismatchSearch, tolerance: float) -> str | None:
    if likeness.draws_random_numbers:
        return (
            "It draws random numbers and eager does not, as dropout does in a model that was exported in training mode."
        )
    if _is_whole(likeness.in_training, tolerance) and not _is_whole(likeness.checked, tolerance):
        detail = ", where batch norm takes its statistics from each batch" if likeness.has_batch_norm else ""
        return f"It answers as the model does in training mode{detail}."
    raised = (launch.failure.reason for launch in evidence.launches if launch.failure)
    if any(_TORCH_ON_BATCH_NORM in reason for reason in raised):
        return "Its batch norm was exported in training mode."
    return None


def _other_weights(share: float | None, error: float | None, weights: Weights) -> Diagnosis | None:
    """`share` is how many of the model's tensors are in a wrong file. `error` is None where none was measured."""
    is_near = error is not None and error <= MIN_ERROR_OF_OTHER_WEIGHTS
    if is_near or share is None or share > MAX_SHARE_OF_MATCHING_WEIGHTS:
        return None
    whose = (
        "the seeded weights that a library model gets by default"
        if weights is Weights.SEEDED
        else "the model's weights"
    )
    return Diagnosis(
        f"The file does not hold {whose}, so its answers cannot agree with the model's.",
        "Give the weights that it was exported with: --weights FILE, or --pretrained.",
        excuses=True,
    )


def _other_outputs(likeness: MismatchSearch, model: Model, tolerance: float) -> Diagnosis | None:
    names = _names([*likeness.returned, *likeness.others], tolerance)
    if names is None:
        return None
    if names == [each.name for each in likeness.returned]:
        message, remedy = "It returns all of the model's outputs.", "Leave out --output."
    else:
        message = f"It returns the model's {', '.join(f'output {name!r}' for name in names)}."
        remedy = f"Check it with {_output_flags(names)}."
    is_unasked = not model.outputs and any(each.name in names for each in likeness.others)
    return Diagnosis(message, remedy, is_unasked or not _has_checked_form(likeness))


def _part(likeness: MismatchSearch, model: Model, tolerance: float) -> Diagnosis | None:
    def submodule(path: str) -> str:
        return f"--submodule {shlex.quote('.'.join(filter(None, [model.submodule, path])))}"

    excuses = not _has_checked_form(likeness)
    for part in sorted(likeness.parts, key=lambda part: not part.takes_inputs):
        if (names := _names(part.outputs, tolerance)) is not None:
            narrowed = "" if names == [each.name for each in part.outputs] else f" {_output_flags(names)}"
            remedy = f"Check it with {submodule(part.path)}{narrowed}." if part.takes_inputs else _FACTORY
            return Diagnosis(f"It returns what the model's submodule {part.path} does.", remedy, excuses)
    if likeness.namesakes and excuses:
        paths = likeness.namesakes[:5]
        message = f"Its weights are named like those of the model's submodule {' or '.join(paths)}."
        return Diagnosis(message, f"Check it with {', or with '.join(map(submodule, paths))}.", excuses)
    return None


def _names(candidates: Sequence[Candidate], tolerance: float) -> list[str] | None:
    """For each of the file's outputs another candidate that it equals, if there is one for all."""
    names: list[str] = []
    for errors in zip(*(each.errors for each in candidates), strict=True):
        equal = [
            (error, place)
            for place, error in enumerate(errors)
            if error is not None and error <= tolerance and candidates[place].name not in names
        ]
        if not equal:
            return None
        names.append(candidates[min(equal)[1]].name)
    return names or None


def _is_whole(candidates: Sequence[Candidate], tolerance: float) -> bool:
    return _names(candidates, tolerance) == [each.name for each in candidates]


def _has_checked_form(likeness: MismatchSearch) -> bool:
    """Whether it returns as many outputs as were expected, of those shapes in some order."""
    rows = [each.errors for each in likeness.checked]
    each_fits = all(any(error is not None for error in line) for line in [*rows, *zip(*rows, strict=True)])
    return bool(rows) and len(rows) == len(rows[0]) and each_fits


def _output_flags(names: Sequence[str]) -> str:
    return " ".join(f"--output {shlex.quote(name)}" for name in names)
