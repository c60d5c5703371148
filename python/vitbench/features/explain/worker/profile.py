"""Profiles eager and one artifact with torch's profiler. They take turns in one process, so conditions are equal."""

import torch

from vitbench import models
from vitbench.features.explain.jobs import ProfileJob
from vitbench.records.job import Done
from vitbench.records.target import EAGER
from vitbench.worker import loading, probes
from vitbench.worker.structure import placed

_CALLS = 10


def run(job: ProfileJob) -> Done:
    torch.set_num_threads(job.threads)
    reference = job.loadable.model.reference
    subjects = {
        EAGER: models.load(job.loadable.model),
        job.loadable.format: loading.load(job.loadable),
    }
    inputs = placed(
        probes.load(job.loadable.model.folder)[0].inputs, reference.device, models.dtype_of(reference.precision)
    )

    def take_turns() -> None:
        for _ in range(_CALLS):
            for format, subject in subjects.items():
                with torch.inference_mode(), torch.profiler.record_function(format):
                    subject(*inputs)
                    if reference.device != "cpu":
                        torch.cuda.synchronize()

    take_turns()
    on_gpu = [] if reference.device == "cpu" else [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU, *on_gpu]) as profiler:
        take_turns()
    profiler.export_chrome_trace(job.trace)
    return Done()
