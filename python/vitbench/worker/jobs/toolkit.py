"""Tries what AOTI needs in order to compile for a GPU, in a few seconds and without a model."""

import tempfile
from pathlib import Path

from vitbench.records.job import ToolkitAnswer, ToolkitJob
from vitbench.worker import compat
from vitbench.worker.formats import cuda_toolkit

_SOURCE = "#include <torch/csrc/inductor/aoti_runtime/utils_cuda.h>\nint start() { return cuInit(0); }\n"


def run(job: ToolkitJob) -> ToolkitAnswer:
    toolkit = cuda_toolkit.prepare(Path(job.compiler_cache))
    (source := Path(tempfile.mkdtemp(), "trial.cpp")).write_text(_SOURCE)
    compat.build_as_for_cuda(str(source))
    compat.start_triton()
    return ToolkitAnswer(None if toolkit is None else str(toolkit))
