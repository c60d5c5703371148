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
from vitbench.worker.noise import expected_without_noise
from vitbench.worker.probes import Answer, norm_of

_COMPILED = "Its code is compiled, or another runtime runs it, so its modules and operators cannot be seen."


def run(job: InsideJob) -> Inside:
    """Compares the file's weights with the model's, and matches each module's input and output with a file value."""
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
            for previous in earlier:
                previous.ask(call)
            answer = values.record(call, question.inputs)
    except Exception as error:
        return Inside(True, compared, hidden=f"Its operators cannot be watched: {first_line(error)}")

    sought = _match_taps(tapped, flow, values, *_expected_of_taps(job.loadable.model, tapped, earlier, question))
    if nodes is not None:
        right = {match.value for match in sought if match.error is not None and share_of_limit(*match.deviation) <= 1}
        sought = tuple(dataclasses.replace(match, nodes=nodes.nodes_behind(match.value, right)) for match in sought)
    followed = [sources for sources, gap in zip(flow.of_outputs, job.gaps, strict=True) if gap is not None]
    return Inside(
        _fault_repeats(answer, question, job.gaps), compared, sought, tuple(sorted(set[int]().union(*followed)))
    )


def _fault_repeats(answer: Answer, question: Question, gaps: Sequence[float | None]) -> bool:
    """Returns whether an answer is about as wrong as the launch's was. `gaps` are that launch's largest errors."""
    if len(answer) != len(question.expected):
        return True
    outputs = zip(in_the_truths_order(answer, question.expected), question.expected, gaps, strict=True)
    wrong = [(output, expected, gap) for output, expected, gap in outputs if gap is not None and expected is not None]
    return not wrong or any(
        output is None
        or deviation(output, expected).mismatches
        or float((output - expected.truth).nan_to_num(0, 0, 0).abs().max()) >= gap / 4
        for output, expected, gap in wrong
        if output is None or output.is_floating_point() or deviation(output, expected).mismatches
    )


def _expected_of_taps(
    model: StoredModel, tapped: Sequence[Tap], earlier: Sequence[Question], question: Question
) -> tuple[Answer, list[Expected | None]]:
    """Returns eager's taps and their expected values. The earlier questions restore a stateful model's state."""
    probes = [dataclasses.replace(asked.probe, images=1) for asked in (*earlier, question)]
    *_, (eager, expected) = module_values.answered(model, tapped, probes)
    first_tap = len(model.facts.answers.outputs)
    return eager[first_tap:], expected[first_tap:]


def _match_taps(
    tapped: Sequence[Tap], flow: Flow, values: Values, eager: Answer, expected: Sequence[Expected | None]
) -> tuple[Sought, ...]:
    """Finds the file's value nearest to each tap, preferring those labelled with its module, and measures its error."""
    renamed = names.in_the_model({name for name, _ in values.labelled}, {tap.module for tap in tapped})
    labelled = {(renamed[name], side): kept for (name, side), kept in values.labelled.items() if name in renamed}
    sought = []
    for index, (tap, eager_value, wanted) in enumerate(zip(tapped, eager, expected, strict=True)):
        wanted = wanted or expected_without_noise(eager_value, eager_value, 1)
        truth = wanted.truth.flatten()
        same_shape = [
            value for value in values.by_size[flow.sizes[index]] if values.samples[value].shape == truth.shape
        ]
        marked = sorted({*same_shape} & {*labelled.get((tap.module, tap.is_input), ())})
        nearest = _nearest(marked or same_shape, values, truth)
        sample = None if nearest is None else values.samples[nearest]
        size = norm_of(truth) or 1.0
        is_compared = sample is not None and eager_value.isfinite().equal(truth.isfinite()) and bool(wanted.noise.all())
        sought.append(
            Sought(
                tap,
                flow.sources[index],
                error=None if sample is None else norm_of(sample - truth) / size,
                deviation=deviation(sample.view_as(wanted.truth), wanted)
                if sample is not None and is_compared
                else (0.0, 0.0, 0, 1),
                eager_error=norm_of(eager_value - truth) / size,
                allowed=rms_limit(len(truth)) * norm_of(wanted.noise) / size,
                value=nearest,
                labelled=bool(marked),
            )
        )
    return tuple(sought)


def _nearest(candidates: Sequence[int], values: Values, truth: torch.Tensor) -> int | None:
    if not candidates:
        return None
    rows = torch.stack([values.samples[value].double() for value in candidates])
    same = (rows == truth) | (rows.isnan() & truth.isnan())
    gaps = (rows - truth).masked_fill(same, 0).square().sum(1).nan_to_num(torch.inf)
    return candidates[int(gaps.argmin())]
