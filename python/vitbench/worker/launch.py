"""Has the C++ core load, check and time a Python callable."""

import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from vitbench.formats import worker_of
from vitbench.records.job import ANSWERS_FD, COMPILED, LaunchJob
from vitbench.worker import loading
from vitbench.worker.structure import flatten


def _report_compile_time(seconds: float) -> None:
    os.write(ANSWERS_FD, json.dumps({"event": COMPILED, "seconds": seconds}).encode() + b"\n")


def run(job: LaunchJob) -> None:
    sys.path.append(job.native_folder)
    import _vitbench_core

    worker = worker_of(job.loadable.format)  # Its imports are no part of the time that loading takes.
    if job.core.compiles:
        worker.prepare(job.compiler_cache, job.loadable.reference.device)
        worker.after_each_compile(_report_compile_time)

    def load() -> Any:
        subject = loading.load(job.loadable)
        return worker.with_coverage_check(subject, job.loadable.model) if job.core.compiles else subject

    job_file = Path(tempfile.gettempdir(), "job.json")
    job_file.write_text(json.dumps(dataclasses.asdict(job.core)))
    _vitbench_core.launch(str(job_file), load, flatten)
