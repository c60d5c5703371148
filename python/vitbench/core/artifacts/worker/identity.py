"""What a reference's source returns now."""

from vitbench.core.reference.making import ReferenceMaker
from vitbench.records.job import IdentityAnswer, IdentityJob
from vitbench.worker import probes
from vitbench.worker.expected import first_fault


def run(job: IdentityJob) -> IdentityAnswer:
    maker = ReferenceMaker(job.reference, job.folder)
    found, stored = maker.identity(), probes.load(job.folder)[0]
    if stored.answers is None:  # Artifacts schema 1.
        return IdentityAnswer(found, same_answer=False)
    answer, expected = maker.ready(maker.built)(stored.inputs), probes.expected_of(job.folder, stored)
    return IdentityAnswer(found, first_fault([""] * len(answer), answer, expected) is None)
