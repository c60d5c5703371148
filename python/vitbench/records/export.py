"""How the export of a case went."""

from collections.abc import Sequence
from dataclasses import dataclass

from vitbench.records.case import Case
from vitbench.records.finding import Finding
from vitbench.records.gate import Exit
from vitbench.records.manifest import ArtifactManifest
from vitbench.records.words import Verdict


@dataclass(frozen=True)
class Exported:
    id: str
    case: Case
    verdict: Verdict | None
    """`ok` means only that there is something to launch."""
    findings: tuple[Finding, ...]
    manifest: ArtifactManifest | None
    reused: bool

    @property
    def failed(self) -> bool:
        excused = self.verdict is Verdict.UNAVAILABLE and not self.case.asked_by_name
        return self.verdict not in (Verdict.OK, self.case.expected) and not excused


def export_exit(exports: Sequence[Exported], *, strict: bool) -> Exit:
    """Returns `export`'s exit code. Unless strict, one saved artifact is enough, so that `export && run` goes on."""
    if any(exported.verdict is None for exported in exports):
        return Exit.USAGE
    files = [exported for exported in exports if not exported.case.is_eager] or exports
    saved = any(exported.verdict is Verdict.OK for exported in files)
    return Exit.OK if saved and not (strict and any(exported.failed for exported in exports)) else Exit.BROKEN
