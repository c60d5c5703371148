"""Shows that a model's name, arguments and weights are good, before any slow work starts."""

from vitbench import models
from vitbench.records.job import BuildJob, Done


def run(job: BuildJob) -> Done:
    models.construct(job.reference)
    return Done()
