"""Checks that a validation set and its metric can be read, and counts the images."""

from vitbench.core.accuracy.worker import validation_set
from vitbench.core.accuracy.worker.scoring import metric_of
from vitbench.records.accuracy import Listed, ListingJob


def run(job: ListingJob) -> Listed:
    if job.validation.metric is not None:
        metric_of(job.validation.metric)
    return Listed(len(validation_set.read(job.validation.path).files))
