"""Rebuilds a reference's model, to see whether its weights, inputs and answer are still the stored ones."""

from vitbench.core.reference.making import ReferenceMaker
from vitbench.records.job import IdentityAnswer, IdentityJob
from vitbench.worker import probes
from vitbench.worker.expected import first_fault


def run(job: IdentityJob) -> IdentityAnswer:
    maker = ReferenceMaker(job.reference, job.folder)
    identity, stored = maker.identity(), probes.load(job.folder)[0]
    if stored.answers is None:  # Artifacts schema 1.
        return IdentityAnswer(identity, same_answer=False)
    answer, expected = maker.ready(maker.built)(stored.inputs), probes.expected_of(job.folder, stored)
    return IdentityAnswer(identity, first_fault([""] * len(answer), answer, expected) is None)
