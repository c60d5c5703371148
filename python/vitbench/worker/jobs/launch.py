"""Puts a Python callable through the C++ core: eager, fx, or an AOTI package as Python loads it."""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch  # noqa: F401  The module below links to torch's libraries.

from vitbench.records.formats import Format
from vitbench.records.job import LaunchJob
from vitbench.worker import formats, models
from vitbench.worker.structure import flatten


def run(job: LaunchJob) -> None:
    sys.path.append(job.native_folder)
    import _vitbench_core

    def load() -> Any:
        if job.core.format is Format.EAGER:
            return models.load(job.model)
        return formats.load(job.core.format, str(job.core.artifact), job.model.reference, job.calling)

    job_file = Path(tempfile.gettempdir(), "job.json")
    job_file.write_text(json.dumps(dataclasses.asdict(job.core)))
    _vitbench_core.launch(str(job_file), load, flatten)
