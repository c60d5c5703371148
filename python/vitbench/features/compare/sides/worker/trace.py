"""Computes checksums of the values that enter and leave each module, so that two sides can be compared by layer."""

from typing import Any

from vitbench.core.reference.answers.answering import Truth
from vitbench.core.reference.making import ReferenceMaker
from vitbench.core.reference.sketch import checksums
from vitbench.core.reference.sketch.sketcher import sketch_probes_of
from vitbench.features.compare.sides.records import Crossing, Trace, TraceJob
from vitbench.worker import probes, taps
from vitbench.worker.structure import flatten


def run(job: TraceJob) -> Trace:
    model, crossings = job.model, []
    maker = ReferenceMaker(model.reference, model.folder, stored=model)
    questions = sketch_probes_of(maker, probes.load(model.folder), stateful=model.facts.stateful)
    probe = next((probe for probe in questions.others if probe.label == job.label), questions.drawn[0])

    def record(module: str, is_input: bool, author: str, value: Any) -> None:
        if tensors := [tensor for _, tensor in flatten(value)][:1]:
            crossings.append(Crossing(module, is_input, author, checksums.sums_of(tensors)))

    truth = Truth(lambda: maker.built.module, model.reference.device)
    truth.float64_problem = model.facts.float64_problem
    truth(probe.inputs, lambda: taps.listening(maker.built.module, record))
    return Trace(tuple(crossings))
