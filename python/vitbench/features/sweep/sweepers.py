"""Takes one model of a sweep from its export to its verdicts: in this process, or on a node of a cluster."""

import dataclasses
import functools
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.checks.groups import against_eager
from vitbench.core.checks.rows import rows_of
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline.export import export
from vitbench.core.pipeline.pipeline import Pipeline
from vitbench.core.results import files as results
from vitbench.features.sweep.cluster import Cluster, LostError
from vitbench.features.sweep.journal import Swept
from vitbench.records.case import Case
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.result import RESULT_SCHEMA, Command, Environment, Result
from vitbench.system import locks, machine
from vitbench.system.progress import Silent
from vitbench.system.toolchain import Toolchain, open_toolchain

_ASSUMED_SLOTS = 8


class Sweeper(Protocol):
    def resolve(self, device: str) -> str:
        """Turns `auto` into a device, and refuses one that is not there."""

    def at_once(self, cases: Sequence[Case]) -> int:
        """Returns how many models may be swept at the same time."""

    def sweep(self, cases: Sequence[Case], options: MeasureOptions) -> Swept:
        """Exports and judges the cases of one model."""

    def stop(self) -> None:
        """Stops the work in progress."""


@dataclass(frozen=True)
class LocalSweeper:
    toolchain: Toolchain

    def resolve(self, device: str) -> str:
        return self.toolchain.resolve(device)

    def at_once(self, cases: Sequence[Case]) -> int:
        return 1

    def sweep(self, cases: Sequence[Case], options: MeasureOptions) -> Swept:
        store = ArtifactStore(self.toolchain.workers.scratch())
        context = ExportContext(self.toolchain, store, Silent(), machine.default_jobs(spare=1), unattended=True)
        cores = functools.partial(locks.cores, raise_if_stopped=self.toolchain.workers.raise_if_stopped)
        pipeline = Pipeline(self.toolchain, options, context.progress)
        with cores(alone=False):
            selected = pipeline.prepare_exported(store, [exported.case for exported in export(context, cases)])
        with cores(alone=not options.parity_only):
            result = pipeline.judge(selected, Command.RUN).result
        shutil.rmtree(store.folder)
        rows = tuple(dataclasses.replace(row, artifact=None) for row in result.cases)
        read_files = {path: stamp for group in selected for path, stamp in group[0].reference.read_files.items()}
        return Swept(dataclasses.replace(result, cases=rows), read_files)

    def stop(self) -> None:
        self.toolchain.workers.stop()


@dataclass(frozen=True)
class RaySweeper:
    cluster: Cluster
    timeout_seconds: float

    def resolve(self, device: str) -> str:
        return self.cluster.resolve(device)

    def at_once(self, cases: Sequence[Case]) -> int:
        """Returns one more than the tasks that fit, so that an autoscaling cluster has a reason to grow."""
        return (self.cluster.slots(on_gpu=_on_gpu(cases)) or _ASSUMED_SLOTS) + 1

    def sweep(self, cases: Sequence[Case], options: MeasureOptions) -> Swept:
        try:
            task = functools.partial(_sweep_on_node, cases, options, self.timeout_seconds)
            return self.cluster.call(task, on_gpu=_on_gpu(cases))
        except LostError as error:
            remedy = "See Ray's logs. A model that uses up a node's memory does this."
            lost = Failure(Cause.MACHINE, f"Its worker was lost at every try: {error}", remedy=remedy)
            rows = rows_of([against_eager([Evidence.lacking(case, lost)], None) for case in cases]).values()
            return Swept(Result(RESULT_SCHEMA, results.now(), Environment(), tuple(rows)), {})

    def stop(self) -> None:
        self.cluster.stop()


def _on_gpu(cases: Sequence[Case]) -> bool:
    return any(case.reference.device != "cpu" for case in cases)


def _sweep_on_node(cases: Sequence[Case], options: MeasureOptions, timeout_seconds: float) -> Swept:
    with open_toolchain(sys.executable, timeout_seconds) as toolchain:
        for device in {case.reference.device for case in cases}:
            toolchain.resolve(device)
        return LocalSweeper(toolchain).sweep(cases, options)
