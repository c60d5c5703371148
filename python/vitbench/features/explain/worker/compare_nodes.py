"""Looks for each of the model's intermediate values among those that a file computes, and compares their weights."""

import dataclasses
from collections.abc import Sequence

import torch

from vitbench import models
from vitbench.features.explain.jobs import Inside, InsideJob, Sought
from vitbench.features.explain.worker import module_values
from vitbench.models.built import first_line
from vitbench.records.contents import WeightsSeen
from vitbench.records.job import StoredModel, Tap
from vitbench.records.limits import rms_limit, share_of_limit
from vitbench.worker import loading, probes, taps
from vitbench.worker.expected import Expected, deviation, in_the_truths_order
from vitbench.worker.inside import names, weights
from vitbench.worker.inside.graphs import GraphValues
from vitbench.worker.inside.operators import Flow, Values
from vitbench.worker.inside.single_probe import Question
from vitbench.worker.noise import held_against
from vitbench.worker.probes import Answer, norm_of

_COMPILED = "Its code is compiled, or another runtime runs it, so its modules and operators cannot be seen."


def run(job: InsideJob) -> Inside:
    model, facts = models.load(job.loadable.model), job.loadable.model.facts
    questions = [Question(job.loadable.model, probe) for probe in probes.load(job.loadable.model.folder)]
    question, earlier = questions[job.probe], questions[: job.probe] if facts.stateful else []
    opened, in_model = loading.look_inside(job.loadable), weights.named_tensors(model)
    try:
        compared = opened.compare_weights(in_model, question)
    except Exception:
        compared = WeightsSeen(total=len(in_model))
    if opened.labelling is None and opened.graph is None:
        return Inside(True, compared, hidden=_COMPILED)

    tapped = taps.find_taps(model, question.inputs, inside_torch_layers=True)
    flow = Flow(model, tapped, question.inputs)
    values, nodes = Values(flow.sizes), None
    try:
        if opened.graph is not None:
            answer = (nodes := GraphValues(opened.graph(), values, question.inputs)).answer
        elif opened.labelling is not None:
            call = opened.labelling(values.label)
            for each in earlier:
                each.ask(call)
            answer = values.record(call, question.inputs)
    except Exception as error:
        return Inside(True, compared, hidden=f"Its operators cannot be watched: {first_line(error)}")

    sought = _sought(tapped, flow, values, *_expected_of_taps(job.loadable.model, tapped, earlier, question))
    if nodes is not None:
        right = {each.value for each in sought if each.error is not None and share_of_limit(*each.deviation) <= 1}
        sought = tuple(dataclasses.replace(each, nodes=nodes.nodes_behind(each.value, right)) for each in sought)
    followed = [sources for sources, gap in zip(flow.of_outputs, job.gaps, strict=True) if gap is not None]
    return Inside(_repeats(answer, question, job.gaps), compared, sought, tuple(sorted(set[int]().union(*followed))))


def _repeats(answer: Answer, question: Question, gaps: Sequence[float | None]) -> bool:
    """Whether an answer is about as wrong as the launch's was."""
    if len(answer) != len(question.expected):
        return True
    outputs = zip(in_the_truths_order(answer, question.expected), question.expected, gaps, strict=True)
    found = [(own, due, gap) for own, due, gap in outputs if gap is not None and due is not None]
    return not found or any(
        own is None
        or deviation(own, due).mismatches
        or float((own - due.truth).nan_to_num(0, 0, 0).abs().max()) >= gap / 4
        for own, due, gap in found
        if own is None or own.is_floating_point() or deviation(own, due).mismatches
    )


def _expected_of_taps(
    model: StoredModel, tapped: Sequence[Tap], earlier: Sequence[Question], question: Question
) -> tuple[Answer, list[Expected | None]]:
    """Eager's taps, and what is expected of them. The earlier questions bring a model with state to where it was."""
    probes = [dataclasses.replace(each.probe, images=1) for each in (*earlier, question)]
    *_, (eager, expected) = module_values.answered(model, tapped, probes)
    own = len(model.facts.answers.outputs)
    return eager[own:], expected[own:]


def _sought(
    tapped: Sequence[Tap], flow: Flow, values: Values, eager: Answer, expected: Sequence[Expected | None]
) -> tuple[Sought, ...]:
    renamed = names.in_the_model({name for name, _ in values.labelled}, {tap.module for tap in tapped})
    labelled = {(renamed[name], side): kept for (name, side), kept in values.labelled.items() if name in renamed}
    sought = []
    for index, (tap, eagers, due) in enumerate(zip(tapped, eager, expected, strict=True)):
        due = due or held_against(eagers, eagers, 1)
        true = due.truth.flatten()
        alike = [value for value in values.by_size[flow.sizes[index]] if values.samples[value].shape == true.shape]
        own = sorted({*alike} & {*labelled.get((tap.module, tap.is_input), ())})
        nearest = _nearest(own or alike, values, true)
        found = None if nearest is None else values.samples[nearest]
        size = norm_of(true) or 1.0
        is_compared = found is not None and eagers.isfinite().equal(true.isfinite()) and bool(due.noise.all())
        sought.append(
            Sought(
                tap,
                flow.sources[index],
                error=None if found is None else norm_of(found - true) / size,
                deviation=deviation(found.view_as(due.truth), due)
                if found is not None and is_compared
                else (0.0, 0.0, 0, 1),
                eager_error=norm_of(eagers - true) / size,
                allowed=rms_limit(len(true)) * norm_of(due.noise) / size,
                value=nearest,
                labelled=bool(own),
            )
        )
    return tuple(sought)


def _nearest(candidates: Sequence[int], values: Values, true: torch.Tensor) -> int | None:
    if not candidates:
        return None
    rows = torch.stack([values.samples[value].double() for value in candidates])
    same = (rows == true) | (rows.isnan() & true.isnan())
    gaps = (rows - true).masked_fill(same, 0).square().sum(1).nan_to_num(torch.inf)
    return candidates[int(gaps.argmin())]
