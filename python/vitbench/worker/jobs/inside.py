"""Looks for each of the model's intermediate values among those that a file computes, and compares their weights."""

from collections.abc import Sequence

import torch

from vitbench.records.inside import Inside, InsideJob, Sought, WeightsSeen
from vitbench.records.job import StoredModel, Tap
from vitbench.records.words import Precision
from vitbench.worker import loading, models, probes, taps
from vitbench.worker.inside import errors, names, weights
from vitbench.worker.inside.errors import Question
from vitbench.worker.inside.operators import Flow, Values
from vitbench.worker.models.built import first_line
from vitbench.worker.probes import Answer, Caller

# Eager's rounding on one probe is a poor measure of what another kernel's may be.
_OTHER_PROBES = 3
_COMPILED = "Its code is compiled, so its modules and operators cannot be seen."


def run(job: InsideJob) -> Inside:
    model, facts = models.load(job.loadable.model), job.loadable.model.facts
    questions = [Question(job.loadable.model.reference, probe) for probe in probes.load(job.loadable.model.folder)]
    question, earlier = questions[job.probe], questions[: job.probe] if facts.stateful else []
    opened, in_model = loading.look_inside(job.loadable), weights.named_tensors(model)
    try:
        compared = opened.compare_weights(in_model, question)
    except Exception:
        compared = WeightsSeen(total=len(in_model))
    if opened.labelling is None:
        return Inside(True, compared, hidden=_COMPILED)

    tapped = taps.find_taps(model, question.inputs, inside_torch_layers=True)
    flow = Flow(model, tapped, question.inputs)
    values = Values(flow.sizes)
    try:
        call = opened.labelling(values.label)
        for each in earlier:
            each.ask(call)
        answer = values.record(call, question.inputs)
    except Exception as error:
        return Inside(True, compared, hidden=f"Its operators cannot be watched: {first_line(error)}")

    others = earlier if facts.stateful else [each for each in questions[:_OTHER_PROBES] if each is not question]
    sought = _sought(tapped, flow, values, *_tapped_answers(job.loadable.model, tapped, [*others, question]))
    followed = [sources for sources, gap in zip(flow.of_outputs, job.gaps, strict=True) if gap is not None]
    return Inside(_repeats(answer, question, job.gaps), compared, sought, tuple(sorted(set[int]().union(*followed))))


def _repeats(answer: Answer, question: Question, gaps: Sequence[float | None]) -> bool:
    """Whether an answer is about as wrong as the launch's was."""
    outputs = zip(answer, question.probe.truth, gaps, strict=False)
    found = [(errors.measured(actual, truth).distance, gap) for actual, truth, gap in outputs if gap is not None]
    return not found or any(own is None or own.mismatches or own.max_abs_error >= gap / 4 for own, gap in found)


def _tapped_answers(
    model: StoredModel, tapped: Sequence[Tap], questions: Sequence[Question]
) -> tuple[list[Answer], list[Answer]]:
    """Eager's taps and the truth's, by probe."""
    reference = model.reference
    wide = torch.float64 if model.facts.float64_problem is None else torch.float32
    dtype, tf32 = models.dtype_of(reference.precision), reference.precision is Precision.TF32
    eager = Caller(taps.Exposed(models.load(model), tapped), reference.device, dtype, tf32)
    truth = Caller(taps.Exposed(models.widened(models.load(model), wide), tapped), reference.device, wide)
    own = len(model.facts.outputs)
    return (
        [eager(question.probe.inputs)[own:] for question in questions],
        [truth(question.probe.inputs)[own:] for question in questions],
    )


def _sought(
    tapped: Sequence[Tap], flow: Flow, values: Values, eager: Sequence[Answer], truth: Sequence[Answer]
) -> tuple[Sought, ...]:
    """The last probe is the one that the file was watched on."""
    renamed = names.in_the_model({name for name, _ in values.labelled}, {tap.module for tap in tapped})
    labelled = {(renamed[name], side): kept for (name, side), kept in values.labelled.items() if name in renamed}
    sought = []
    for index, tap in enumerate(tapped):
        true = truth[-1][index]
        alike = [value for value in values.by_size[flow.sizes[index]] if values.samples[value].shape == true.shape]
        own = sorted({*alike} & {*labelled.get((tap.module, tap.is_input), ())})
        nearest = _nearest(own or alike, values, true)
        found = None if nearest is None else errors.measured(values.samples[nearest], true)
        rounding = tuple(errors.measured(one[index], other[index]) for one, other in zip(eager, truth, strict=True))
        sought.append(Sought(tap, flow.sources[index], rounding, found, nearest, bool(own)))
    return tuple(sought)


def _nearest(candidates: Sequence[int], values: Values, true: torch.Tensor) -> int | None:
    if not candidates:
        return None
    rows = torch.stack([values.samples[value].double() for value in candidates])
    same = (rows == true) | (rows.isnan() & true.isnan())
    gaps = (rows - true).masked_fill(same, 0).square().sum(1).nan_to_num(torch.inf)
    return candidates[int(gaps.argmin())]
