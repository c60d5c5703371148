"""Makes a reference from saved pairs of inputs and outputs."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from vitbench.core.artifacts.worker.upgrade import from_schema_1
from vitbench.core.reference.answers import pairs
from vitbench.core.reference.answers.answer_book import AnswerBook, Entry
from vitbench.core.reference.answers.estimated_noise import NoiseEstimate, with_raised_noise_floor
from vitbench.core.reference.answers.pairs import Pairs
from vitbench.core.reference.probes import promise, shapes
from vitbench.core.reference.probes.unusual_probes import in_other_layouts
from vitbench.features.check.records import PairsJob, StandInAnswer
from vitbench.records.answers import Origin, OutputInfo, Varies
from vitbench.records.case import DEFAULT_SIZE, Budget
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.records.manifest import GIVEN_WEIGHTS, WEIGHTS_FILE, ModelFacts
from vitbench.records.words import Precision, Weights
from vitbench.worker import tensor_facts
from vitbench.worker.drawing import images_in
from vitbench.worker.expected import Expected
from vitbench.worker.probes import Probe, from_stored, rounding_of
from vitbench.worker.structure import Inputs, shapes_of, tensors_of

_LOSSY_FINDING = Finding(
    Kind.LOSSY,
    "These pairs were shipped with a lossy file. A file may be only a little further off than that one was.",
    "EVIDENCE.md gives the budget that it met.",
)


def run(job: PairsJob) -> StandInAnswer:
    """Reads the pairs, writes them to the job's folder as a reference, and returns the facts about it."""
    saved = pairs.read(job.file)
    precision, book, notes = _precision(saved, job), AnswerBook(job.folder, saved.names), saved.notes or {}
    checked = _add_shipped_pairs(book, saved, notes) if notes else _add_plain_pairs(book, saved, precision)
    first, stateful = checked[0].probe, bool(notes.get("stateful"))
    answers = book.close(
        checked, [] if stateful else list(in_other_layouts(checked[0], getattr(torch, precision.dtype)))
    )
    if notes and (weights := Path(job.file).absolute().with_name(GIVEN_WEIGHTS)).is_file():
        Path(job.folder, WEIGHTS_FILE).symlink_to(weights)
    else:
        torch.save({}, Path(job.folder, WEIGHTS_FILE))
    answers = dataclasses.replace(
        answers,
        origin=Origin.PAIRS,
        outputs=tuple(OutputInfo(**output) for output in notes.get("outputs", ())) or answers.outputs,
        side_effects=notes.get("side_effects", {}),
        allow_for_a_loss=notes.get("is_lossy", False),
        covers=notes.get("covers", (f"its {len(checked)} pair{'s' * (len(checked) > 1)} alone",)),
    )
    facts = ModelFacts(
        size=first.shape[1],
        size_range=None,
        size_step=1,
        weights=Weights.OWN,
        images=first.images,
        as_tuples=None,
        copy_error=0.0,
        stateful=stateful,
        float64_problem=notes.get("float64_problem"),
        model_files=(),
        model_class=("", ""),
        arguments=len(first.inputs),
        signature=promise.signature_of(None, first.inputs),
        findings=(_LOSSY_FINDING,) * answers.allow_for_a_loss if notes else (_no_truth_finding(job.file, precision),),
        answers=answers,
    )
    budget, lowered_to = notes.get("budget"), notes.get("lowered_to")
    return StandInAnswer(
        facts,
        Precision(notes["precision"]) if lowered_to else precision,
        first.shape[0],
        budget=Budget(**budget) if budget else None,
        lowered_to=Precision(lowered_to) if lowered_to else None,
        keeps_inputs_precision=bool(notes),
    )


def _precision(saved: Pairs, job: PairsJob) -> Precision:
    """Returns the precision of the pairs, and raises if --precision names another dtype."""
    inputs = tensors_of(saved.inputs[0])
    if any(images.dtype == torch.float64 for images in images_in(saved.inputs[0])):
        raise UsageError(f"The images in {job.file} are float64. Save them in the dtype that the file takes.")
    precision = (
        tensor_facts.main_precision(inputs) or tensor_facts.main_precision(saved.answers[0]) or Precision.FLOAT32
    )
    precision = precision if saved.notes is None else Precision(saved.notes["lowered_to"] or saved.notes["precision"])
    if job.precision is not None and job.precision.dtype != precision.dtype:
        raise UsageError(f"The pairs in {job.file} are {precision.dtype}. Leave out --precision.")
    return job.precision or precision


def _add_plain_pairs(book: AnswerBook, saved: Pairs, precision: Precision) -> list[Entry]:
    """Adds a user's pairs to the book. The first one's shape is timed, and float64 answers are cast to `precision`."""
    # Autocast gives answers in a lower precision than its inputs have.
    answer_precisions = filter(None, (tensor_facts.main_precision([output]) for output in saved.answers[0]))
    rounding = with_raised_noise_floor(rounding_of(max([precision, *answer_precisions], key=lambda p: p.floor)))
    estimate = NoiseEstimate(lambda: ((answer, None) for answer in saved.answers), rounding)
    dtype, entries = getattr(torch, precision.dtype), []
    for number, (inputs, answer) in enumerate(zip(saved.inputs, saved.answers, strict=True), 1):
        shape, is_timed = _shape_of(inputs), shapes_of(inputs) == shapes_of(saved.inputs[0])
        outputs = [out.to(dtype) if out.dtype == torch.float64 and out.dim() else out for out in answer]
        label = f"pair {number}" + ("" if is_timed else f" ({shapes.label(shape, _shape_of(saved.inputs[0]))})")
        images = tuple(f"{label}[{row}]" if shape[0] > 1 else label for row in range(shape[0]))
        probe = Probe(label, inputs, shape[0], shape, is_timed, Varies.USERS, images)
        entries.append(book.add(probe, estimate.expected((answer, None), outputs, shape[0])))
    return sorted(entries, key=lambda entry: not entry.probe.timed_shape)


def _add_shipped_pairs(book: AnswerBook, saved: Pairs, notes: Mapping[str, Any]) -> list[Entry]:
    """Adds pairs that `ship` wrote to the book, with the probes and expected outputs stored in their notes."""
    stored = [{**rest, "inputs": inputs} for rest, inputs in zip(notes["probes"], saved.inputs, strict=True)]
    if notes.get("schema", 1) == 1:
        stored = [{**rest, "eager": answer} for rest, answer in zip(stored, saved.answers, strict=True)]
        return from_schema_1(book, stored, [], Precision(notes["precision"]))[0]
    return [
        book.add(from_stored(probe), [fields and Expected(**fields) for fields in probe["expected"]])
        for probe in stored
    ]


def _shape_of(inputs: Inputs) -> shapes.Shape:
    """Returns the batch and the image size of a call's inputs."""
    main = (images_in(inputs) or tensors_of(inputs))[0]
    is_one_image = main.dim() == 3 and shapes.image_size(main) is not None
    return 1 if is_one_image or not main.dim() else max(1, len(main)), shapes.image_size(main) or DEFAULT_SIZE


def _no_truth_finding(file: str, precision: Precision) -> Finding:
    allowed = with_raised_noise_floor(rounding_of(precision)).floor
    message = (
        f"There is no model, and so no float64 truth: the answers of {file} stand in for it. Nothing shows how far "
        f"rounding moves them, so values may be off by about {allowed:.2g} of the usual size of their row or column. "
        "A smaller fault passes, and no other input was tried."
    )
    return Finding(Kind.NO_TRUTH, message, "Check against the model's code as well, where you can.")
