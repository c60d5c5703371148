"""Starts launches: one at a time, or the several of a round."""

import contextlib
import functools
import os
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from vitbench.core.launching import rounds, sensors, under_load
from vitbench.core.launching.launches import Launch
from vitbench.formats import FORMATS
from vitbench.records.case import digest
from vitbench.records.errors import Failure
from vitbench.records.job import ANSWERS_FD, CONTROL_FD, CoreJob, GpuUse, Job, LaunchJob, Loadable, Mode
from vitbench.records.launch import Grouping, Observation, Round
from vitbench.records.manifest import HAZARDS_FILE, PROBES_FILE
from vitbench.records.result import Environment
from vitbench.records.serving import Served
from vitbench.records.words import Precision
from vitbench.system import locks, machine
from vitbench.system.toolchain import Toolchain
from vitbench.system.workers import Imported

T = TypeVar("T")


def core_job(loadable: Loadable, mode: Mode = Mode.TIME) -> CoreJob:
    reference, calling, precision = loadable.reference, loadable.calling, loadable.model.precision
    format, answers = FORMATS[loadable.format], loadable.model.facts.answers
    return CoreJob(
        format=loadable.format,
        artifact=loadable.file,
        probes=os.path.join(loadable.model.folder, HAZARDS_FILE if mode is Mode.HAZARDS else PROBES_FILE),
        device=reference.device,
        tf32=precision is Precision.TF32,
        input_dtype=None if precision.dtype == reference.precision.dtype else precision.dtype,
        stateful=loadable.model.facts.stateful,
        mode=mode,
        promised_probes=os.path.join(loadable.model.folder, PROBES_FILE) if mode is Mode.HAZARDS else None,
        trusts_inputs=format.input_check is not None,
        compiles=format.compiles_in_launch,
        move_to_device=calling.move_from is not None,
        model_name=calling.model_name,
        input_order=tuple(index for index in calling.inputs or () if index is not None) or None,
        weights=calling.weights,
        all_outputs=answers.all_outputs if loadable.may_return_all_outputs else (),
        kept_outputs=answers.kept_outputs,
        calls_at_other_shapes=format.calls_at_a_shape,
    )


@dataclass(frozen=True)
class Launcher:
    """Starts every process that the commands need while they measure, so that a test can replace it with a fake."""

    toolchains: Sequence[Toolchain]
    """There is one toolchain for each torch release that is compared, or else just one."""
    threads: int = 1

    def start(
        self,
        loadable: Loadable,
        mode: Mode,
        *,
        brief: bool = False,
        cuda_graphs: bool = False,
        first_probe: int = 0,
        callers: int = 1,
        waits_to_load: bool = False,
        from_python: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> Launch:
        """Starts a launch. A `brief` one checks only a few probes, because an earlier launch checked them all."""
        toolchain = self.toolchains[loadable.release]
        workers, native = toolchain.workers, toolchain.native
        is_decided_at_once = loadable.model.facts.answers.has_full_noise or mode in (Mode.LOAD, Mode.SERVE)
        job = replace(
            core_job(loadable, mode),
            threads=self.threads,
            brief=brief or loadable.made_its_reference,
            kept_answers=None if is_decided_at_once else str(workers.scratch()),
            cuda_graphs=cuda_graphs,
            first_probe=first_probe,
            callers=callers,
            waits_to_load=waits_to_load,
            # A file gets no warm-up calls, as after a server's start. A model may have to be compiled first.
            calls_alone=0 if loadable.file else under_load.WARM_UP_CALLS,
            answers=f"/dev/fd/{ANSWERS_FD}",
            control=f"/dev/fd/{CONTROL_FD}" if mode in (Mode.TIME, Mode.SERVE) else None,
        )
        if FORMATS[loadable.format].runs_in_cpp and not from_python:
            process = workers.start_program([str(native.runner)], msgspec.json.encode(job), environment)
        else:
            # A file must show once that it loads with nothing but torch imported.
            proven = loadable.file is None or brief or mode is Mode.HAZARDS
            imported = Imported.MODELS if proven else Imported.TORCH
            launch = LaunchJob(job, loadable, str(native.folder), str(toolchain.compiler_cache))
            process = workers.start(launch, imported, self.settings(loadable) if environment is None else environment)
        return Launch(process, workers, loadable.users_files, toolchain.installation.torch_folder, job)

    def run(self, loadable: Loadable, mode: Mode, **options: Any) -> Observation:
        """Runs an untimed launch to its end, and returns what it observed."""
        with (
            self.toolchains[loadable.release].workers.using(loadable.reference.device),
            contextlib.closing(self.start(loadable, mode, **options)) as launch,
        ):
            return launch.finish()

    def serve(self, loadable: Loadable, load: under_load.Load) -> Served:
        with (
            self.toolchains[loadable.release].workers.using(loadable.reference.device, GpuUse.TIMING),
            contextlib.closing(self.start(loadable, Mode.SERVE, brief=True, callers=load.callers)) as launch,
        ):
            return under_load.serve(launch, load, most_growth_bytes=machine.free_bytes() // 4)

    def take_round(
        self,
        loadables: Mapping[str, Loadable],
        pairs: Sequence[tuple[str, str]],
        as_graphs: Collection[str],
        earlier: Sequence[Round],
        shapes: rounds.Shapes,
    ) -> Round:
        """Times one round. `pairs` are the keys to compare. The first checks every probe and measures energy."""
        gpus = (self.toolchains[case.release].workers.gpu_lock(case.reference.device) for case in loadables.values())
        gpu = next(filter(None, gpus), None)
        with (
            gpu.held_for(GpuUse.TIMING) if gpu else contextlib.nullcontext(),
            sensors.watching(gpu.uuid) if gpu else contextlib.nullcontext() as card,
        ):
            one_process = gpu is not None and gpu.one_process
            setup = rounds.RoundSetup(
                self.threads, machine.cores(), locks.turns, card, len(earlier), one_process, shapes
            )
            options: dict[str, Any] = {"brief": not setup.is_first, "waits_to_load": setup.loads_one_by_one}
            starters = {
                key: functools.partial(self.start, loadable, Mode.TIME, cuda_graphs=key in as_graphs, **options)
                for key, loadable in loadables.items()
            }
            grouping, start = earlier[-1].grouping if earlier else Grouping.TOGETHER, time.monotonic()
            return replace(
                rounds.take_round(starters, pairs, setup, grouping),
                seconds=time.monotonic() - start,
                threads=self.threads,
            )

    def ask(self, loadable: Loadable, job: Job, answer: type[T], **options: Any) -> T | Failure:
        """Runs a worker job that loads the case in Python to examine it."""
        workers, model_files = self.toolchains[loadable.release].workers, loadable.users_files
        return workers.call(job, answer, model_files=model_files, environment=self.settings(loadable), **options)

    def scratch(self) -> Path:
        return self.toolchains[0].workers.scratch()

    def renew(self) -> None:
        """Renews the workers, so that later launches share no memory layout with the earlier ones."""
        for toolchain in self.toolchains:
            toolchain.workers.renew()

    def environment(self, devices: Collection[str], cuda_graphs: bool, release: int = 0) -> Environment:
        return self.toolchains[release].environment(devices, self.threads, cuda_graphs)

    def settings(self, loadable: Loadable) -> Mapping[str, str]:
        """Returns the environment variables for a Python process that loads this case."""
        toolchain, format = self.toolchains[loadable.release], FORMATS[loadable.format]
        if format.compiles_in_launch:  # A case's launches share a cache, so only the first pays for the whole compile.
            cache = toolchain.workers.named_scratch(digest(loadable.model))
            return {"CXX": toolchain.native.compiler.path, "TORCHINDUCTOR_CACHE_DIR": str(cache)}
        return toolchain.loader_settings if format.python_loader else {}
