"""All that is known of a case when it is judged."""

from dataclasses import dataclass, field

from vitbench.records.case import DEFAULT_SIZE, Case
from vitbench.records.errors import Failure
from vitbench.records.finding import Finding
from vitbench.records.launch import Check, LaunchRecord
from vitbench.records.manifest import ArtifactManifest, ReferenceManifest


@dataclass
class Evidence:
    id: str
    case: Case
    reference: ReferenceManifest
    export: ArtifactManifest | None = None
    artifact: str | None = None
    """The file, as results name it."""
    sha256: str | None = None
    obstacle: Failure | None = None
    """Why it could not be launched, through no fault of its own."""
    findings: list[Finding] = field(default_factory=list)
    launches: list[LaunchRecord] = field(default_factory=list)
    not_captured: Failure | None = None
    python_load: Failure | None = None
    hazards: list[Check] = field(default_factory=list)
    hazards_cut_short: Failure | None = None

    @classmethod
    def lacking(cls, case: Case, obstacle: Failure) -> "Evidence":
        """Of a case that has no reference."""
        size = case.reference.size or DEFAULT_SIZE
        return cls(case.id(size), case, ReferenceManifest("", size, None), obstacle=obstacle)
