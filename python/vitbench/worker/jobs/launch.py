"""Puts a Python callable through the C++ core."""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from vitbench.formats import worker_of
from vitbench.records.job import LaunchJob
from vitbench.worker import loading
from vitbench.worker.structure import flatten


def run(job: LaunchJob) -> None:
    sys.path.append(job.native_folder)
    import _vitbench_core

    worker_of(job.loadable.format)  # Its imports are no part of the time that loading takes.
    job_file = Path(tempfile.gettempdir(), "job.json")
    job_file.write_text(json.dumps(dataclasses.asdict(job.core)))
    _vitbench_core.launch(str(job_file), lambda: loading.load(job.loadable), flatten)
