"""Gets the cases of an artifacts folder ready to be launched, or says what stands in the way."""

import os
from collections.abc import Sequence
from dataclasses import replace

from vitbench.core.artifacts import calling, exporters, scratch_references
from vitbench.core.artifacts.requirements import lack_for_loading
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.formats import FORMATS
from vitbench.records.case import Case, Reference
from vitbench.records.errors import Cause, Failure, UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.job import Loadable, StoredModel
from vitbench.records.manifest import Hardware, Plan, ReferenceManifest
from vitbench.records.words import listed
from vitbench.system import files, machine
from vitbench.system.parallel import in_parallel
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain

_EXPORT_AGAIN = "Run `vitbench export` again, with --force if it finds nothing to do."


def select(store: ArtifactStore, plan: Plan, device: str = "auto", text: str = "") -> list[list[Evidence]]:
    """Returns the matching cases, grouped by reference. Eager is always included, since they are compared with it."""
    on_device = [case for case in plan.cases if _is_on(case.reference.device, device)]
    if not on_device:
        exported = ", ".join(dict.fromkeys(case.reference.device for case in plan.cases))
        raise UsageError(
            f"The latest export into {store.shown} is for {exported}. Run `vitbench export --device {device}` first."
        )
    stored = stored_evidence(store, on_device)
    picked = [[evidence for evidence in cases if text.strip().lower() in evidence.id.lower()] for cases in stored]
    if not any(picked):
        ids = [case.id for cases in stored for case in cases[1:] or cases]
        raise UsageError(f"No case's id contains {text!r}. They look like {listed(ids, 4)}.")
    return [
        [cases[0], *(evidence for evidence in matches if evidence is not cases[0])]
        for cases, matches in zip(stored, picked, strict=True)
        if matches
    ]


def _is_on(exported: str, asked: str) -> bool:
    """Whether `asked` selects the `exported` device. `cuda` means any GPU, and ids call `cuda:0` just `cuda`."""
    return asked in ("auto", exported.partition(":")[0]) or asked.removesuffix(":0") == exported


def stored_evidence(store: ArtifactStore, cases: Sequence[Case]) -> list[list[Evidence]]:
    """Returns the stored cases grouped by reference, with eager first. It reads only manifests."""
    by_reference: dict[Reference, list[Case]] = {}
    for case in sorted(cases, key=lambda case: not case.is_eager):
        by_reference.setdefault(case.reference, []).append(case)
    manifests = {reference: store.reference(reference) for reference in by_reference}
    return [
        [_evidence(store, case, manifests[reference]) for case in group] for reference, group in by_reference.items()
    ]


def _evidence(store: ArtifactStore, case: Case, reference: ReferenceManifest | None) -> Evidence:
    missing = Failure(
        Cause.USAGE, "It is not in the folder: its export was cut short, or files were removed.", remedy=_EXPORT_AGAIN
    )
    if reference is None:
        return Evidence.lacking(case, missing)
    evidence = Evidence(
        case.id(reference.size),
        case,
        reference,
        str(store.reference_folder(case.reference)),
        obstacle=store.unfinished(),
    )
    if not FORMATS[case.target.format].has_file or reference.failure is not None:
        return evidence
    manifest = store.artifact(case)
    source = reference if case.file_from is None else store.reference(case.file_from)
    if manifest is None or source is None or manifest.reference_fingerprint != source.fingerprint:
        return replace(evidence, obstacle=missing)
    folder = store.case_folder(case)
    if not all((folder / name).is_file() for name in filter(None, [manifest.file, *manifest.companions])):
        return replace(evidence, obstacle=missing)
    file = folder / manifest.file if manifest.file else None
    return replace(evidence, export=manifest, artifact=str(file.relative_to(store.folder)) if file else None)


def start_importing(toolchain: Toolchain, selected: Sequence[Sequence[Evidence]]) -> None:
    """Starts importing, in the worker processes, what the selected cases will need."""
    formats = [FORMATS[evidence.file_format] for cases in selected for evidence in cases]
    in_python = any(format.has_file and not format.runs_in_cpp for format in formats)
    sources = (cases[0].case.reference.model.source for cases in selected)
    toolchain.workers.expect(sources, exports=False, loads_in_python=in_python)
    toolchain.workers.prepare()


def ready_to_launch(
    store: ArtifactStore, toolchain: Toolchain, selected: Sequence[Sequence[Evidence]], progress: Progress
) -> list[list[Evidence]]:
    """Gives each case a loadable, or the obstacle to launching it. Every file is verified against its checksum."""
    start_importing(toolchain, selected)
    toolchain.require_runner(progress)
    return [_prepare_reference_cases(store, toolchain, cases) for cases in selected]


def _prepare_reference_cases(store: ArtifactStore, toolchain: Toolchain, cases: Sequence[Evidence]) -> list[Evidence]:
    reference, manifest = cases[0].case.reference, cases[0].reference
    if manifest.facts is None:
        return list(cases)
    model, folder = store.stored_model(reference, manifest.facts), store.reference_folder(reference)
    stamps = manifest.files.items()
    if damaged := [name for name, stamp in stamps if not files.unchanged(folder / name, stamp, trust_time=False)]:
        obstacle = Failure(
            Cause.USAGE, f"The reference's {damaged[0]} does not match its checksum.", remedy=_EXPORT_AGAIN
        )
    elif (lack := toolchain.device_problem(reference.device)) is not None:
        obstacle = Failure(Cause.MACHINE, f"It was made for {reference.device}.", remedy=lack)
    elif isinstance(current := scratch_references.upgraded_and_writable(toolchain.workers, model), Failure):
        obstacle = current
    else:
        return in_parallel(lambda case: case if case.obstacle else _ready(store, toolchain, current, case), cases)
    return [replace(case, obstacle=case.obstacle or obstacle) for case in cases]


def _ready(store: ArtifactStore, toolchain: Toolchain, model: StoredModel, evidence: Evidence) -> Evidence:
    """Checks that a stored artifact is intact and can run here, and adds its loadable or the obstacle."""
    export, format = evidence.export, FORMATS[evidence.file_format]
    model = replace(model, lowered_to=evidence.case.lowered_to)
    if export is None:
        return replace(evidence, loadable=Loadable(model, format.name))
    if evidence.artifact is None or export.stamp is None:
        return evidence
    if (lack := lack_for_loading(toolchain.installation, format)) is not None:
        return replace(evidence, obstacle=lack)
    if format.compiles and (other := other_hardware(export.hardware, toolchain.hardware(model.reference.device))):
        return replace(evidence, obstacle=other)
    if lacking := [name for name in export.instruction_sets if name not in machine.cpu_features()]:
        reason = f"It was made for a CPU with {', '.join(lacking)}, and would compute different results on this one."
        return replace(evidence, obstacle=Failure(Cause.MACHINE, reason, remedy="Export on this machine."))
    file, findings = store.folder / evidence.artifact, list(evidence.findings)
    sha256, folder = files.sha256(file), store.case_folder(evidence.case)
    companions = {name: files.sha256(folder / name) for name in export.companions}
    altered = ["The file"] if sha256 != export.stamp.sha256 else []
    altered += [name for name, stamp in export.companions.items() if companions[name] != stamp.sha256]
    if altered:
        message = f"{altered[0]} does not match its checksum: it is not the one that was exported."
        findings.append(Finding(Kind.ALTERED, message, _EXPORT_AGAIN))
    if other_torch := export.torch != toolchain.installation.torch:
        message = f"It was exported with torch {export.torch}, and is run with {toolchain.installation.torch}."
        findings.append(Finding(Kind.OTHER_TORCH, message, "To judge this torch's own export, export again."))
    loadable: Loadable | Failure = Loadable(model, format.name, str(file))
    if (exporter := export.exporter) is not None and exporter.file_facts is not None:
        findings += calling.unread_shapes(exporter.file_facts, model.reference)
        file_model = scratch_references.for_an_exporters_file(toolchain.workers, model, exporter.file_facts)
        loadable = (
            file_model
            if isinstance(file_model, Failure)
            else exporters.loadable_of(toolchain, file, exporter, file_model)
        )
    if isinstance(loadable, Failure):
        return replace(evidence, obstacle=loadable)
    checksums = {os.path.relpath(folder / name, file.parent): checksum for name, checksum in companions.items()}
    return replace(
        evidence,
        sha256=files.artifact_sha256(sha256, checksums),
        file_facts=exporter.file_facts if exporter else None,
        findings=tuple(findings),
        loadable=loadable,
        untried_in_python=other_torch and format.python_loader is not None,
    )


def other_hardware(built_for: Hardware, here: Hardware) -> Failure | None:
    """Returns a failure if a compiled file needs CPU features or a CUDA capability other than this machine's."""
    if lacking := [feature for feature in built_for.cpu_features if feature not in here.cpu_features]:
        reason = f"It was compiled for a CPU with {', '.join(lacking[:6])}, which this one lacks."
    elif built_for.cuda_capability != here.cuda_capability:
        reason = (
            f"It was compiled for CUDA capability {built_for.cuda_capability}, and this GPU has {here.cuda_capability}."
        )
    else:
        return None
    return Failure(Cause.MACHINE, reason, remedy="Export on this machine, or run on one like that which exported.")
