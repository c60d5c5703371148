"""Starts the launches of one case."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from vitbench.host.launches import Launch
from vitbench.host.toolchain import Toolchain
from vitbench.host.workers import Imported
from vitbench.records.foreign import PLAINLY, Calling
from vitbench.records.formats import Format
from vitbench.records.job import ANSWERS_FD, CONTROL_FD, CoreJob, LaunchJob, Mode, StoredModel
from vitbench.records.launch import LaunchRecord
from vitbench.records.manifest import HAZARDS_FILE, PROBES_FILE
from vitbench.records.words import Precision


@dataclass(frozen=True)
class Launcher:
    """Launches one case."""

    toolchain: Toolchain
    model: StoredModel
    format: Format
    artifact: Path | None = None
    threads: int = 1
    calling: Calling = PLAINLY

    def job(self, mode: Mode = Mode.TIME) -> CoreJob:
        reference, calling = self.model.reference, self.calling
        return CoreJob(
            format=self.format,
            artifact=None if self.artifact is None else str(self.artifact),
            probes=os.path.join(self.model.folder, HAZARDS_FILE if mode is Mode.HAZARDS else PROBES_FILE),
            device=reference.device,
            tf32=reference.precision is Precision.TF32,
            stateful=self.model.survey.stateful,
            threads=self.threads,
            mode=mode,
            move_to_device=calling.move_from is not None,
            model_name=calling.model_name,
            input_order=tuple(index for index in calling.inputs or () if index is not None) or None,
            weights=calling.weights,
        )

    def start(
        self,
        mode: Mode,
        *,
        brief: bool = False,
        cuda_graphs: bool = False,
        first_probe: int = 0,
        from_python: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> Launch:
        """A brief launch checks a few probes only. It follows one that checked them all."""
        workers, native = self.toolchain.workers, self.toolchain.native
        job = dataclasses.replace(
            self.job(mode),
            brief=brief,
            cuda_graphs=cuda_graphs,
            first_probe=first_probe,
            answers=f"/dev/fd/{ANSWERS_FD}",
            control=f"/dev/fd/{CONTROL_FD}" if mode is Mode.TIME else None,
        )
        if self.format.runs_in_cpp and not from_python:
            process = workers.start_program([str(native.runner)], msgspec.json.encode(job), environment)
        else:
            # An artifact must show once that it loads with nothing but torch imported.
            proven = self.format is Format.EAGER or brief or mode is Mode.HAZARDS
            python_job = LaunchJob(job, self.model, str(native.folder), self.calling)
            settings = self.toolchain.loader_settings if self.format is Format.AOTI else None
            process = workers.start(python_job, Imported.MODELS if proven else Imported.TORCH, settings)
        return Launch(process, workers, self.model.survey.model_files, self.toolchain.installation.torch_folder)

    def run(self, mode: Mode, **options: Any) -> LaunchRecord:
        """A launch that takes no turns, to its end."""
        with (
            self.toolchain.workers.using(self.model.reference.device),
            contextlib.closing(self.start(mode, **options)) as launch,
        ):
            launch.finish()
            return launch.record
