"""What the steps of an export share."""

from dataclasses import dataclass

from vitbench.flows.progress import Progress
from vitbench.host import machine
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import Toolchain
from vitbench.records.case import Reference
from vitbench.records.job import StoredModel
from vitbench.records.manifest import Survey


@dataclass(frozen=True)
class Workshop:
    toolchain: Toolchain
    store: ArtifactStore
    progress: Progress
    jobs: int
    force: bool = False

    def threads_each(self, jobs: int) -> int:
        return max(1, len(machine.cores()) // max(1, min(self.jobs, jobs)))

    def stored_model(self, reference: Reference, survey: Survey) -> StoredModel:
        return StoredModel(reference, survey, str(self.store.reference_folder(reference)))
