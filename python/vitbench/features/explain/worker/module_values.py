"""Answers some of a reference's probes again, with every module's argument and result."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from vitbench import models
from vitbench.core.reference.answers import answering
from vitbench.core.reference.answers.answer_book import AnswerBook
from vitbench.features.explain.jobs import ExposureAnswer, ExposureJob
from vitbench.records.job import StoredModel, Tap
from vitbench.records.manifest import WEIGHTS_FILE
from vitbench.records.words import Precision
from vitbench.worker import probes, taps
from vitbench.worker.expected import Expected
from vitbench.worker.probes import Answer, EagerCall, Probe
from vitbench.worker.structure import placed


def run(job: ExposureJob) -> ExposureAnswer:
    """Writes a reference whose outputs are the model's, followed by each module's input and output."""
    reference, facts, stored = job.model.reference, job.model.facts, probes.load(job.model.folder)
    chosen = [stored[index] for index in job.probes]
    inputs = placed(chosen[0].inputs, reference.device, models.dtype_of(reference.precision))
    tapped = taps.find_taps(models.load(job.model), inputs, inside_torch_layers=job.inside_torch_layers)
    book = AnswerBook(job.folder, [f"#{index}" for index in range(len(facts.answers.outputs) + len(tapped))])
    entries = [
        book.add(probe, expected, eager)
        for probe, (eager, expected) in zip(chosen, answered(job.model, tapped, chosen), strict=True)
    ]
    Path(job.folder, WEIGHTS_FILE).symlink_to(Path(job.model.folder, WEIGHTS_FILE))
    exposed = book.close(entries, [])
    # The exporter goes by the names of the model's own outputs.
    named = [
        dataclasses.replace(new, name=old.name)
        for new, old in zip(exposed.outputs, facts.answers.outputs, strict=False)
    ]
    answers = dataclasses.replace(exposed, outputs=(*named, *exposed.outputs[len(named) :]))
    return ExposureAnswer(dataclasses.replace(facts, answers=answers), tapped)


def answered(
    model: StoredModel, tapped: Sequence[Tap], chosen: Sequence[Probe]
) -> Iterator[tuple[Answer, list[Expected | None]]]:
    """Yields eager's outputs and taps for each probe, with their expected values."""
    reference = model.reference
    dtype, tf32 = models.dtype_of(reference.precision), reference.precision is Precision.TF32

    def build() -> taps.Exposed:
        return taps.Exposed(models.rebuild(reference, model.folder).module, tapped)

    eager, truth = EagerCall(build(), reference.device, dtype, tf32), answering.Truth(build, reference.device)
    if model.facts.stateful:
        yield from answering.in_order(truth, eager, chosen, probes.rounding_of(reference.precision))
        return
    answerer = answering.measured(eager, truth, reference.precision)
    for probe in chosen:
        yield (answer := eager(probe.inputs)), answerer(probe, answer)
