"""Puts a Python callable through the C++ core."""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from vitbench.records.job import LaunchJob
from vitbench.worker import loading
from vitbench.worker.structure import flatten


def run(job: LaunchJob) -> None:
    sys.path.append(job.native_folder)
    import _vitbench_core

    job_file = Path(tempfile.gettempdir(), "job.json")
    job_file.write_text(json.dumps(dataclasses.asdict(job.core)))
    _vitbench_core.launch(str(job_file), lambda: loading.load(job.loadable), flatten)
