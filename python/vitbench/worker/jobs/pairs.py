"""Makes a reference from saved pairs of inputs and outputs."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from vitbench.records.case import DEFAULT_SIZE, Budget
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.records.manifest import HAZARDS_FILE, PROBES_FILE, WEIGHTS_FILE, HazardInfo, ModelFacts
from vitbench.records.shipment import GIVEN_WEIGHTS
from vitbench.records.stand_in import PairsJob, StandInAnswer
from vitbench.records.words import Precision, Weights
from vitbench.worker import pairs, probes, shapes, stand_ins, tensor_facts
from vitbench.worker.drawing import images_in
from vitbench.worker.pairs import Pairs
from vitbench.worker.probes import Probe
from vitbench.worker.structure import Inputs, shapes_of, tensors_of
from vitbench.worker.unusual_probes import in_other_layouts


def run(job: PairsJob) -> StandInAnswer:
    read = pairs.read(job.file)
    precision = _precision(read, job)
    checked = _as_saved(read, precision) if read.notes is None else _as_shipped(read, read.notes)
    units = probes.scales(checked) if read.notes is None else read.notes["scales"]
    timed, first = [probe for probe in checked if probe.timed_shape and not probe.plain], checked[0]
    stateful = bool(read.notes and read.notes["stateful"])
    hazards = [] if stateful else list(in_other_layouts(first, getattr(torch, precision.dtype)))
    probes.save(Path(job.folder, PROBES_FILE), read.names, units, checked)
    probes.save(Path(job.folder, HAZARDS_FILE), read.names, units, hazards)
    if read.notes is not None and (given := Path(job.file).absolute().with_name(GIVEN_WEIGHTS)).is_file():
        Path(job.folder, WEIGHTS_FILE).symlink_to(given)
    else:
        torch.save({}, Path(job.folder, WEIGHTS_FILE))
    facts = ModelFacts(
        size=first.shape[1],
        size_range=None,
        size_step=1,
        weights=Weights.OWN,
        images=first.images,
        outputs=probes.describe_outputs(read.names, timed if len(timed) > 1 else _to_compare(checked), units),
        as_tuples=None,
        probes=probes.describe(checked),
        hazards=tuple(HazardInfo(probe.label, eager_answers=True) for probe in hazards),
        copy_error=0.0,
        stateful=stateful,
        float64_problem=None,
        model_files=(),
        model_class=("", ""),
        model_arguments="{}",
        arguments=len(first.inputs),
    )
    if read.notes is None:
        return StandInAnswer(_with_its_limits(facts, job.file, precision, first), precision, first.shape[0])
    facts = dataclasses.replace(
        facts, float64_problem=read.notes["float64_problem"], side_effects=read.notes["side_effects"]
    )
    budget, lowered_to = read.notes["budget"], read.notes["lowered_to"]
    return StandInAnswer(
        facts,
        Precision(read.notes["precision"]) if lowered_to else precision,
        first.shape[0],
        is_shipped=True,
        budget=budget and Budget(**budget),
        lowered_to=lowered_to and Precision(lowered_to),
    )


def _precision(read: Pairs, job: PairsJob) -> Precision:
    given = tensors_of(read.inputs[0])
    if any(each.dtype == torch.float64 for each in images_in(read.inputs[0])):
        raise UsageError(f"The images in {job.file} are float64. Save them in the dtype that the file takes.")
    own = tensor_facts.main_precision(given) or tensor_facts.main_precision(read.answers[0]) or Precision.FLOAT32
    own = own if read.notes is None else Precision(read.notes["lowered_to"] or read.notes["precision"])
    if job.precision is not None and job.precision.dtype != own.dtype:
        raise UsageError(f"The pairs in {job.file} are {own.dtype}. Leave out --precision.")
    return job.precision or own


def _as_saved(read: Pairs, precision: Precision) -> list[Probe]:
    """The first pair's shape is the one that is timed. Answers in float64 are due in the file's own precision."""
    dtype, found = getattr(torch, precision.dtype), []
    for number, (inputs, answer) in enumerate(zip(read.inputs, read.answers, strict=True), 1):
        shape, is_timed = _shape_of(inputs), shapes_of(inputs) == shapes_of(read.inputs[0])
        due = [each.to(dtype) if each.dtype == torch.float64 and each.dim() else each for each in answer]
        label = f"pair {number}" + ("" if is_timed else f" ({shapes.label(shape, _shape_of(read.inputs[0]))})")
        images = tuple(f"{label}[{row}]" if shape[0] > 1 else label for row in range(shape[0]))
        found.append(Probe(label, inputs, shape[0], shape, is_timed, due, answer, user_images=images))
    return sorted(found, key=lambda probe: not probe.timed_shape)


def _as_shipped(read: Pairs, notes: Mapping[str, Any]) -> list[Probe]:
    known = {each.name for each in dataclasses.fields(Probe)}
    return [
        Probe(inputs=inputs, eager=answer, **{key: value for key, value in rest.items() if key in known})
        for inputs, answer, rest in zip(read.inputs, read.answers, notes["probes"], strict=True)
    ]


def _shape_of(inputs: Inputs) -> shapes.Shape:
    main = (images_in(inputs) or tensors_of(inputs))[0]
    is_one_image = main.dim() == 3 and shapes.image_size(main) is not None
    return 1 if is_one_image or not main.dim() else max(1, len(main)), shapes.image_size(main) or DEFAULT_SIZE


def _to_compare(checked: Sequence[Probe]) -> list[Probe]:
    """Where one pair alone has the timed shape, its images are held against each other, or else the other pairs."""
    first = checked[0]
    if first.images == 1 and len(checked) > 1:
        return list(checked)
    rolled = [each.roll(1, 0) if each.shape[:1] == (first.images,) else each for each in first.truth]
    return [first, Probe(first.label, first.inputs, first.images, first.shape, truth=rolled)]


def _with_its_limits(facts: ModelFacts, file: str, precision: Precision, first: Probe) -> ModelFacts:
    """Autocast gives answers in a lower precision than its inputs have."""
    of_answers = filter(None, (tensor_facts.main_precision([each]) for each in first.eager))
    coarsest = max([precision, *of_answers], key=lambda each: each.floor)
    message = f"It was checked on the {len(facts.probes)} pair(s) of {file} alone: no other input has an answer."
    alone = Finding(Kind.UNCHECKED, message, "Save pairs of every shape that you serve, with dark and flat images too.")
    return stand_ins.with_a_fixed_bound(dataclasses.replace(facts, findings=(alone,)), coarsest, file)
