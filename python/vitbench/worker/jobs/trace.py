"""Sums up the true values that enter and leave each module, so that two sides can be compared layer by layer."""

from typing import Any

from vitbench.records.side_answers import Crossing, Trace, TraceJob
from vitbench.worker import probes, sketching, taps
from vitbench.worker.answering import Truth
from vitbench.worker.jobs.reference import ReferenceMaker
from vitbench.worker.sketcher import questions_of
from vitbench.worker.structure import flatten


def run(job: TraceJob) -> Trace:
    model, crossings = job.model, []
    maker = ReferenceMaker(model.reference, model.folder, stored=model)
    questions = questions_of(maker, probes.load(model.folder), stateful=model.facts.stateful)
    probe = next((probe for probe in questions.others if probe.label == job.label), questions.drawn[0])

    def hear(module: str, is_input: bool, author: str, value: Any) -> None:
        if tensors := [tensor for _, tensor in flatten(value)][:1]:
            crossings.append(Crossing(module, is_input, author, sketching.sums_of(tensors)))

    truth = Truth(lambda: maker.built.module, model.reference.device)
    truth.float64_problem = model.facts.float64_problem
    truth(probe.inputs, lambda: taps.listening(maker.built.module, hear))
    return Trace(tuple(crossings))
