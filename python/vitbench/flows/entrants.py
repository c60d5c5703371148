"""Gets the cases of an artifacts folder ready to be launched, or says what stands in the way."""

from collections.abc import Sequence
from dataclasses import dataclass

from vitbench.host import files
from vitbench.host.launcher import Launcher
from vitbench.host.parallel import in_parallel
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import Toolchain
from vitbench.records.case import Case, Reference
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.formats import Format
from vitbench.records.job import StoredModel
from vitbench.records.manifest import Hardware, ReferenceManifest

_EXPORT_AGAIN = "Run `vitbench export` again, with --force if it finds nothing to do."


@dataclass(frozen=True)
class Entrant:
    evidence: Evidence
    launcher: Launcher | None = None
    """None where there is nothing to launch."""
    untried_in_python: bool = False
    """An AOTI package that this torch's Python loader has not yet been shown."""


def stored_evidence(store: ArtifactStore, cases: Sequence[Case]) -> list[list[Evidence]]:
    """By reference, with eager first. It reads manifests only."""
    by_reference: dict[Reference, list[Case]] = {}
    for case in sorted(cases, key=lambda case: not case.is_eager):
        by_reference.setdefault(case.reference, []).append(case)
    manifests = {reference: store.reference(reference) for reference in by_reference}
    return [[_evidence(store, case, manifests[reference]) for case in own] for reference, own in by_reference.items()]


def _evidence(store: ArtifactStore, case: Case, reference: ReferenceManifest | None) -> Evidence:
    missing = Failure(
        Cause.USAGE, "It is not in the folder: its export was cut short, or files were removed.", remedy=_EXPORT_AGAIN
    )
    if reference is None:
        return Evidence.lacking(case, missing)
    evidence = Evidence(case.id(reference.size), case, reference, obstacle=store.unfinished())
    if not case.is_eager and reference.failure is None:
        manifest = store.artifact(case)
        file = store.case_folder(case) / manifest.file if manifest and manifest.file else None
        if manifest is None or manifest.reference_fingerprint != reference.fingerprint or (file and not file.is_file()):
            evidence.obstacle = missing
        else:
            evidence.export, evidence.artifact = manifest, str(file.relative_to(store.folder)) if file else None
    return evidence


def entrants_of(store: ArtifactStore, toolchain: Toolchain, cases: Sequence[Evidence], threads: int) -> list[Entrant]:
    """The cases of one reference. Every file is held against its checksum."""
    reference, manifest = cases[0].case.reference, cases[0].reference
    if manifest.survey is None:
        return [Entrant(evidence) for evidence in cases]
    folder = store.reference_folder(reference)
    damaged = [
        name for name, stamp in manifest.files.items() if not files.unchanged(folder / name, stamp, trust_time=False)
    ]
    obstacle = None
    if damaged:
        obstacle = Failure(
            Cause.USAGE, f"The reference's {damaged[0]} does not match its checksum.", remedy=_EXPORT_AGAIN
        )
    elif (lack := toolchain.lack_of(reference.device)) is not None:
        obstacle = Failure(Cause.MACHINE, f"It was made for {reference.device}.", remedy=lack)
    model = StoredModel(reference, manifest.survey, str(folder))

    def enter(evidence: Evidence) -> Entrant:
        export, format = evidence.export, evidence.case.target.format
        evidence.obstacle = evidence.obstacle or obstacle
        if evidence.obstacle is None and export is not None and export.file is not None and format is Format.AOTI:
            evidence.obstacle = other_hardware(export.hardware, toolchain.hardware(reference.device))
        if evidence.obstacle is not None or (export is not None and evidence.artifact is None):
            return Entrant(evidence)
        if export is None or export.stamp is None:
            return Entrant(evidence, Launcher(toolchain, model, format, None, threads))
        file = store.folder / str(evidence.artifact)
        evidence.sha256 = files.sha256(file)
        if evidence.sha256 != export.stamp.sha256:
            evidence.findings.append(
                Finding(
                    Kind.ALTERED,
                    "The file does not match its checksum: it is not the one that was exported.",
                    _EXPORT_AGAIN,
                )
            )
        if other_torch := export.torch != toolchain.installation.torch:
            message = f"It was exported with torch {export.torch}, and is run with {toolchain.installation.torch}."
            evidence.findings.append(
                Finding(Kind.OTHER_TORCH, message, "To judge this torch's own export, export again.")
            )
        return Entrant(
            evidence, Launcher(toolchain, model, format, file, threads), other_torch and format is Format.AOTI
        )

    return in_parallel(enter, cases)


def other_hardware(made: Hardware, here: Hardware) -> Failure | None:
    if lacking := [feature for feature in made.cpu_features if feature not in here.cpu_features]:
        reason = f"It was compiled for a CPU with {', '.join(lacking[:6])}, which this one lacks."
    elif made.cuda_capability != here.cuda_capability:
        reason = f"It was compiled for CUDA capability {made.cuda_capability}, and this GPU has {here.cuda_capability}."
    else:
        return None
    return Failure(Cause.MACHINE, reason, remedy="Export on this machine, or run on one like that which exported.")
