"""Takes one model of a sweep from its export to its verdicts: in this process, or on a node of a cluster."""

import dataclasses
import functools
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from vitbench.flows.entrants import stored_evidence
from vitbench.flows.export import export
from vitbench.flows.measure import MeasureOptions
from vitbench.flows.progress import Silent
from vitbench.flows.run import run
from vitbench.flows.workshop import Workshop
from vitbench.host import locks, machine, results
from vitbench.host.cluster import Cluster, LostError
from vitbench.host.journal import Swept
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import Toolchain, open_toolchain
from vitbench.judge.rows import rows_of
from vitbench.records.case import Case
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.result import RESULT_SCHEMA, Environment, Result


class Sweeper(Protocol):
    def resolve(self, device: str) -> str:
        """Turns `auto` into a device, and refuses one that is not there."""

    def at_once(self, cases: Sequence[Case]) -> int:
        """How many models may be under way."""

    def sweep(self, cases: Sequence[Case], options: MeasureOptions) -> Swept:
        """Of one model."""

    def stop(self) -> None:
        """Ends what is under way."""


@dataclass(frozen=True)
class Here:
    toolchain: Toolchain

    def resolve(self, device: str) -> str:
        return self.toolchain.resolve(device)

    def at_once(self, cases: Sequence[Case]) -> int:
        return 1

    def sweep(self, cases: Sequence[Case], options: MeasureOptions) -> Swept:
        store = ArtifactStore(self.toolchain.workers.scratch())
        shop = Workshop(self.toolchain, store, Silent(), machine.default_jobs(spare=1), unattended=True)
        cores = functools.partial(locks.cores, raise_if_stopped=self.toolchain.workers.raise_if_stopped)
        with cores(alone=False):
            selected = stored_evidence(store, [exported.case for exported in export(shop, cases)])
        options = dataclasses.replace(options, cuda_graphs=options.cuda_graphs and _on_gpu(cases))
        with cores(alone=not options.parity_only):
            result = run(store, self.toolchain, selected, options, shop.progress)
        shutil.rmtree(store.folder)
        rows = tuple(dataclasses.replace(row, artifact=None) for row in result.cases)
        read_files = {path: stamp for own in selected for path, stamp in own[0].reference.read_files.items()}
        return Swept(dataclasses.replace(result, cases=rows), read_files)

    def stop(self) -> None:
        self.toolchain.workers.stop()


@dataclass(frozen=True)
class OnRay:
    cluster: Cluster
    timeout_seconds: float

    def resolve(self, device: str) -> str:
        return self.cluster.resolve(device)

    def at_once(self, cases: Sequence[Case]) -> int:
        """One more than fit, so that a cluster which can grow sees a reason to."""
        return self.cluster.slots(on_gpu=_on_gpu(cases)) + 1

    def sweep(self, cases: Sequence[Case], options: MeasureOptions) -> Swept:
        try:
            task = functools.partial(_on_a_node, cases, options, self.timeout_seconds)
            return self.cluster.call(task, on_gpu=_on_gpu(cases))
        except LostError as error:
            remedy = "See Ray's logs. A model that uses up a node's memory does this."
            lost = Failure(Cause.MACHINE, f"Its worker was lost at every try: {error}", remedy=remedy)
            rows = (row for case in cases for row in rows_of([Evidence.lacking(case, lost)], [], {}))
            return Swept(Result(RESULT_SCHEMA, results.now(), Environment(), tuple(rows)), {})

    def stop(self) -> None:
        self.cluster.stop()


def _on_gpu(cases: Sequence[Case]) -> bool:
    return any(case.reference.device != "cpu" for case in cases)


def _on_a_node(cases: Sequence[Case], options: MeasureOptions, timeout_seconds: float) -> Swept:
    with open_toolchain(sys.executable, timeout_seconds) as toolchain:
        for device in {case.reference.device for case in cases}:
            toolchain.resolve(device)
        return Here(toolchain).sweep(cases, options)
