"""Whether the sources of a stored reference have changed since it was exported."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vitbench.core.artifacts.store import ArtifactStore
from vitbench.records.case import Reference
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.job import IdentityAnswer, IdentityJob
from vitbench.records.manifest import Identity, ReferenceManifest, Stamp
from vitbench.records.words import listed
from vitbench.system import files, machine
from vitbench.system.parallel import in_parallel
from vitbench.system.workers import Workers

_MOST_NAMED = 3
_CUT_SHORT = (Cause.MEMORY, Cause.TIMED_OUT, Cause.CRASHED)


def with_staleness(
    store: ArtifactStore, workers: Workers, selected: Sequence[Sequence[Evidence]]
) -> list[Sequence[Evidence]]:
    """Adds a finding to each case whose model or exporter changed since the export. Cases are grouped by reference."""

    def add_findings(cases: Sequence[Evidence]) -> Sequence[Evidence]:
        model_finding = (
            None if cases[0].obstacle else _staleness(store, workers, cases[0].case.reference, cases[0].reference)
        )
        stale = [model_finding or _exporter_staleness(workers, evidence) for evidence in cases]
        return [
            replace(evidence, findings=(*evidence.findings, finding)) if finding else evidence
            for evidence, finding in zip(cases, stale, strict=True)
        ]

    return in_parallel(add_findings, selected, machine.default_jobs())


def _staleness(
    store: ArtifactStore, workers: Workers, reference: Reference, manifest: ReferenceManifest
) -> Finding | None:
    if changed := _changed(workers, manifest.read_files):
        return _stale(changed)
    if (exported := manifest.identity) is None or not reference.model.is_a_factory:
        return None
    job = IdentityJob(reference, str(store.reference_folder(reference)))
    now = workers.call(job, IdentityAnswer)
    if isinstance(now, Failure):
        # The factory's inputs need not be on this machine, and eager's launch reports a factory that raises.
        if now.cause not in _CUT_SHORT:
            return None
        message = f"It is not known whether {reference.model.spec} still returns what was exported. {now.reason}"
        return Finding(Kind.STALE, message, now.remedy or "Run again.")
    changed_parts = _differing(now.identity, exported)
    # Another torch may round seeded numbers in another way.
    if not changed_parts or (workers.python != sys.executable and now.same_answer):
        return None
    # Parts that a factory randomises on every call are not stale, and another export would not help.
    again = workers.call(job, IdentityAnswer)
    random_parts = _differing(now.identity, again.identity) if isinstance(again, IdentityAnswer) else []
    what = next((part for part in changed_parts if part not in random_parts), None)
    return (
        None
        if what is None
        else _stale(f"{reference.model.spec} now returns other {what} than when this was exported.")
    )


def _differing(one: Identity, other: Identity) -> list[str]:
    return [part for part in ("weights", "inputs") if getattr(one, part) != getattr(other, part)]


def _exporter_staleness(workers: Workers, evidence: Evidence) -> Finding | None:
    exporter = evidence.export.exporter if evidence.export else None
    changed = _changed(workers, exporter.read_files) if exporter else None
    return _stale(changed, "export") if changed else None


def _changed(workers: Workers, read_files: Mapping[str, Stamp]) -> str | None:
    """Names the files that changed. A missing file does not count: this machine may never have had the checkpoint."""
    changed = [
        path
        for path, stamp in read_files.items()
        if (workers.workdir / path).exists() and not files.unchanged(workers.workdir / path, stamp)
    ]
    return f"{listed(changed, _MOST_NAMED)} changed after this was exported." if changed else None


def _stale(what: str, subject: str = "model") -> Finding:
    return Finding(Kind.STALE, f"{what} The verdict is about the earlier {subject}.", "Run `vitbench export` again.")
