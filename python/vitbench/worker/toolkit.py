"""Tries what a format needs in order to compile for a GPU."""

from vitbench.formats import worker_of
from vitbench.records.job import ToolkitAnswer, ToolkitJob


def run(job: ToolkitJob) -> ToolkitAnswer:
    toolkit = worker_of(job.format).try_compiling_for_gpu(job.compiler_cache)
    return ToolkitAnswer(None if toolkit is None else str(toolkit))
