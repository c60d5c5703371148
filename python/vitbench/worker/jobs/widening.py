"""Adds probes at the shapes that a file declares."""

import torch

from vitbench.records.manifest import ModelFacts
from vitbench.records.stand_in import WideningJob
from vitbench.worker import models
from vitbench.worker.jobs import oldfile, renew_deadline
from vitbench.worker.jobs.reference import ReferenceMaker
from vitbench.worker.probes import EagerCall


def run(job: WideningJob) -> ModelFacts:
    torch.set_num_threads(job.threads)
    reference, folder = job.model.reference, job.model.folder
    if job.old_file is None:
        maker = ReferenceMaker(reference, folder, models.rebuild(reference, folder), renew_deadline)
    else:
        maker = oldfile.maker_for(job.old_file)
    eager = EagerCall(maker.built.module, reference.device, maker.dtype, maker.tf32)
    return maker.widened(eager, job.model, job.declared, job.folder)
