"""Diagnoses why a user's file differs from the model: it is only a part, was saved in training mode, or is wrong."""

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
_TOLERANCE_IN_FLOORS = 5
# A healthy int8 file can have this relative error on a drawn image. Unrelated values have twice as much.
_ERROR_OF_A_LOSSY_FILE = 0.7
_BATCH_NORM_TRAINING_ERROR = "more than 1 value per channel when training"
_EVAL_REMEDY = "Call model.eval() before exporting it."
_FACTORY_REMEDY = "Give --model a factory whose module computes just what the file does."


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    message: str
    remedy: str
    excuses: bool = False
    """True if the file was compared with the wrong thing, and so is unchecked. False if the file is at fault."""

    def added_to(self, finding: Finding) -> Finding:
        return Finding(finding.kind, f"{finding.message}\n{self.message}", self.remedy)


def diagnosis_of(evidence: Evidence, error: float | None, *, is_lossy: bool) -> Diagnosis | None:
    """Returns why a user's file answers wrongly, if that is known. `error` is None if it could not be measured."""
    if (search := evidence.likeness) is None or (facts := evidence.reference.facts) is None:
        return None
    model, tolerance = evidence.case.reference.model, _TOLERANCE_IN_FLOORS * evidence.case.reference.precision.floor
    if (training := _training_mode(evidence, search, tolerance)) is not None:
        return Diagnosis(training, _EVAL_REMEDY)
    if _matches_in_order(search.checked, tolerance):
        return None  # It goes wrong only on other probes, or in later calls.
    match = _matching_outputs(search, model, tolerance) or _matching_submodule(search, model, tolerance)
    if match is None and is_lossy and not _has_expected_shapes(search):
        match = _matching_outputs(search, model, _ERROR_OF_A_LOSSY_FILE)
    if match is not None:
        # A file with swapped outputs, or a lost last step, could pass for the model. So that is no excuse.
        remedy = match.remedy if match.excuses else f"Do not ship this file, unless that is meant. {match.remedy}"
        return dataclasses.replace(match, remedy=remedy)
    if evidence.case.target.exporter is not None:
        return None  # The exporter was given the model's weights.
    if _matches_in_order(search.checked, MIN_ERROR_OF_OTHER_WEIGHTS):
        return None  # It has the model's weights, in a narrower dtype, and goes wrong on other probes.
    return _other_weights(search.share_of_weights, error, facts.weights)


def _training_mode(evidence: Evidence, search: MismatchSearch, tolerance: float) -> str | None:
    """Returns a message if the file shows signs of having been exported in training mode."""
    if search.draws_random_numbers:
        return (
            "It draws random numbers and eager does not, as dropout does in a model that was exported in training mode."
        )
    if _matches_in_order(search.in_training, tolerance) and not _matches_in_order(search.checked, tolerance):
        detail = ", where batch norm takes its statistics from each batch" if search.has_batch_norm else ""
        return f"It answers as the model does in training mode{detail}."
    raised = (launch.failure.reason for launch in evidence.launches if launch.failure)
    if any(_BATCH_NORM_TRAINING_ERROR in reason for reason in raised):
        return "Its batch norm was exported in training mode."
    return None


def _other_weights(share: float | None, error: float | None, weights: Weights) -> Diagnosis | None:
    """Diagnoses a file that holds other weights. `share` is the fraction of the model's tensors found in it."""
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


def _matching_outputs(search: MismatchSearch, model: Model, tolerance: float) -> Diagnosis | None:
    """Diagnoses a file that returns other outputs of the model than those it was checked against."""
    names = _matching_names([*search.returned, *search.others], tolerance)
    if names is None:
        return None
    if names == [output.name for output in search.returned]:
        message, remedy = "It returns all of the model's outputs.", "Leave out --output."
    else:
        message = f"It returns the model's {', '.join(f'output {name!r}' for name in names)}."
        remedy = f"Check it with {_output_flags(names)}."
    is_unasked = not model.outputs and any(output.name in names for output in search.others)
    return Diagnosis(message, remedy, is_unasked or not _has_expected_shapes(search))


def _matching_submodule(search: MismatchSearch, model: Model, tolerance: float) -> Diagnosis | None:
    """Diagnoses a file whose outputs or weight names match those of one of the model's submodules."""

    def submodule(path: str) -> str:
        return f"--submodule {shlex.quote('.'.join(filter(None, [model.submodule, path])))}"

    excuses = not _has_expected_shapes(search)
    for part in sorted(search.parts, key=lambda part: not part.takes_inputs):
        if (names := _matching_names(part.outputs, tolerance)) is not None:
            narrowed = "" if names == [output.name for output in part.outputs] else f" {_output_flags(names)}"
            remedy = f"Check it with {submodule(part.path)}{narrowed}." if part.takes_inputs else _FACTORY_REMEDY
            return Diagnosis(f"It returns what the model's submodule {part.path} does.", remedy, excuses)
    if search.namesakes and excuses:
        paths = search.namesakes[:5]
        message = f"Its weights are named like those of the model's submodule {' or '.join(paths)}."
        return Diagnosis(message, f"Check it with {', or with '.join(map(submodule, paths))}.", excuses)
    return None


def _matching_names(candidates: Sequence[Candidate], tolerance: float) -> list[str] | None:
    """Returns the name of a distinct matching candidate for each of the file's outputs, or None if one has none."""
    names: list[str] = []
    for errors in zip(*(candidate.errors for candidate in candidates), strict=True):
        equal = [
            (error, place)
            for place, error in enumerate(errors)
            if error is not None and error <= tolerance and candidates[place].name not in names
        ]
        if not equal:
            return None
        names.append(candidates[min(equal)[1]].name)
    return names or None


def _matches_in_order(candidates: Sequence[Candidate], tolerance: float) -> bool:
    return _matching_names(candidates, tolerance) == [candidate.name for candidate in candidates]


def _has_expected_shapes(search: MismatchSearch) -> bool:
    """Returns whether the file gives the expected number of outputs, with the expected shapes in any order."""
    rows = [candidate.errors for candidate in search.checked]
    all_fit = all(any(error is not None for error in line) for line in [*rows, *zip(*rows, strict=True)])
    return bool(rows) and len(rows) == len(rows[0]) and all_fit


def _output_flags(names: Sequence[str]) -> str:
    return " ".join(f"--output {shlex.quote(name)}" for name in names)
