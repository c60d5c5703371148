"""Tries a case's export routes in order, until a saved file loads and runs in a fresh process."""

import dataclasses
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from vitbench.core.artifacts import exporters, requirements
from vitbench.core.artifacts.context import ExportContext
from vitbench.core.launching.launcher import core_job
from vitbench.formats import FORMATS
from vitbench.records.case import Budget, Case, Reference, digest
from vitbench.records.errors import Cause, Failure
from vitbench.records.job import ExportAnswer, ExportJob, Loadable, Mode, StoredModel
from vitbench.records.manifest import ArtifactManifest, Attempt, ReferenceManifest, Step
from vitbench.system import diagnosis, files, machine
from vitbench.system.toolchain import Toolchain


def reusable(context: ExportContext, case: Case, reference: ReferenceManifest) -> ArtifactManifest | None:
    """Returns the stored artifact's manifest if the artifact is up to date, or None if it must be exported again.

    A failed export is always retried, since its cause may have passed. So is one in which a route hung or crashed.
    A user's exporter always runs, because nobody can tell all that a script depends on.
    """
    manifest = context.store.artifact(case)
    if context.force or case.target.exporter or manifest is None or manifest.file is None or manifest.stamp is None:
        return None
    if any(
        attempt.failure and attempt.failure.cause in (Cause.TIMED_OUT, Cause.CRASHED) for attempt in manifest.attempts
    ):
        return None
    current = (manifest.key, manifest.reference_fingerprint) == (_key(context, case), reference.fingerprint)
    folder = context.store.case_folder(case)
    unchanged = current and all(files.unchanged(folder / name, stamp) for name, stamp in manifest.stamps.items())
    return manifest if unchanged else None


def make_all(context: ExportContext, references: Mapping[Case, ReferenceManifest]) -> dict[Case, ArtifactManifest]:
    ids = {case: case.id(reference.size) for case, reference in references.items()}
    context = context.within_gpu_memory(case.reference.device for case in references)

    def make(case: Case) -> ArtifactManifest:
        with context.progress.step(ids[case]) as failed:
            manifest = _make(context, case, references[case], context.threads_each(len(references)))
            if manifest.file is None:
                failed.set()
            return manifest

    longest_first = sorted(references, key=lambda case: not FORMATS[case.target.format].compiles)
    if longest_first:
        title = (
            "Exporting"
            if context.toolchain.native.is_built
            else "Exporting, and building the C++ runner for this torch"
        )
        context.progress.phase(title, len(longest_first), ids.values())
    manifests = context.side_by_side(make, longest_first, lambda manifest: manifest.attempts[-1].failure)
    return dict(zip(longest_first, manifests, strict=True))


def _make(context: ExportContext, case: Case, reference: ReferenceManifest, threads: int) -> ArtifactManifest:
    """Tries the case's routes until one gives a file that loads, and stores the result."""
    assert reference.facts is not None
    toolchain, format = context.toolchain, FORMATS[case.target.format]
    model = dataclasses.replace(context.store.stored_model(case.reference, reference.facts), lowered_to=case.lowered_to)
    manifest = ArtifactManifest(
        key=_key(context, case),
        reference_fingerprint=reference.fingerprint,
        torch=toolchain.installation.torch,
        hardware=toolchain.hardware(case.reference.device),
        attempts=(),
    )
    if case.target.exporter is not None:
        return _make_by_exporter(context, case, model, manifest, threads)
    for route in format.routes_for(case.target.route):
        staged = context.store.stage()
        loadable = Loadable(model, format.name, str(staged / route.file))
        if lack := requirements.lack_for_route(toolchain.installation, format, route, case.reference.device):
            attempt, answer = Attempt(route.name, 0, Step.EXPORT, lack), None
        else:
            attempt, answer = _attempt(context, loadable, route.name, threads, case.budget)
        manifest = dataclasses.replace(manifest, attempts=(*manifest.attempts, attempt))
        if attempt.failure is None and answer is not None:
            stamps = files.stamps_below(staged)
            manifest = dataclasses.replace(
                manifest,
                file=route.file,
                stamp=stamps.pop(route.file),
                companions=stamps,
                outputs=tuple(output.name for output in model.facts.answers.outputs),
                findings=(*answer.findings, *filter(None, [toolchain.removed_api_finding(format)])),
                made_with=answer.made_with,
                mix=answer.mix,
                instruction_sets=answer.instruction_sets,
            )
            _leave_job_file(loadable, staged / "job.json")
            break
        shutil.rmtree(staged)
        staged.mkdir()
        if attempt.failure and attempt.failure.cause.blameless:  # The next route would hide it behind a fallback.
            break
    context.store.put_artifact(case, manifest, staged)
    return manifest


def _make_by_exporter(
    context: ExportContext, case: Case, model: StoredModel, manifest: ArtifactManifest, threads: int
) -> ArtifactManifest:
    staged = context.store.stage()
    manifest, loadable = exporters.save(context, manifest, case, model, staged, threads)
    if loadable is not None and manifest.exporter is not None:
        attempt = _try_loading(context, loadable, manifest.attempts[0])
        if attempt.failure is not None:
            failure = exporters.with_likely_cause(attempt.failure, manifest.exporter, model)
            manifest = dataclasses.replace(manifest, attempts=(dataclasses.replace(attempt, failure=failure),))
        else:
            stamps, file = files.stamps_below(staged), str(Path(str(loadable.file)).relative_to(staged))
            outputs = tuple(output.name for output in model.facts.answers.outputs)
            manifest = dataclasses.replace(
                manifest, file=file, stamp=stamps.pop(file), companions=stamps, outputs=outputs
            )
    context.store.put_artifact(case, manifest, staged if manifest.file else context.store.stage())
    return manifest


def _key(context: ExportContext, case: Case) -> str:
    """Hashes what an artifact depends on besides its reference."""
    format, toolchain = FORMATS[case.target.format], context.toolchain
    settings = sorted(item for item in os.environ.items() if item[0].startswith(format.settings))
    return digest(
        files.source_digests(files.PACKAGE / "formats"),
        [item for item in settings if "CACHE_DIR" not in item[0]],
        [toolchain.installation.version_of(name) for name in format.needs_for(case.target.route)],
        format.compiles and (toolchain.hardware(case.reference.device), toolchain.native.compiler),
        [
            (case.budget, machine.cpu_features())
            for route in format.routes_for(case.target.route)
            if route.chooses_on_images
        ],
    )


def _attempt(
    context: ExportContext, loadable: Loadable, route: str, threads: int, budget: Budget | None
) -> tuple[Attempt, ExportAnswer | None]:
    start = time.monotonic()
    answer = save(context.toolchain, loadable, route, threads, budget=budget)
    if isinstance(answer, Failure):
        return Attempt(route, time.monotonic() - start, Step.EXPORT, answer), None
    return _try_loading(context, loadable, Attempt(route, answer.seconds)), answer


def _try_loading(context: ExportContext, loadable: Loadable, saved: Attempt) -> Attempt:
    """Loads the saved file in a fresh process, and returns the attempt with any failure added."""
    toolchain, launcher = context.toolchain, context.launcher
    toolchain.native.ensure(toolchain.workers)
    if (failure := launcher.run(loadable, Mode.LOAD).failure) is not None:
        return dataclasses.replace(saved, failed_step=Step.LOAD, failure=failure)
    in_python = FORMATS[loadable.format].python_loader
    if in_python and (failure := launcher.run(loadable, Mode.LOAD, from_python=True).failure) is not None:
        return dataclasses.replace(saved, failed_step=Step.PYTHON_LOAD, failure=failure)
    return saved


def save(
    toolchain: Toolchain,
    loadable: Loadable,
    route: str,
    threads: int,
    example_from: Reference | None = None,
    budget: Budget | None = None,
) -> ExportAnswer | Failure:
    """Exports the model to `loadable.file` in a worker process."""
    model, file, compiles = loadable.model, str(loadable.file), FORMATS[loadable.format].compiles
    job = ExportJob(
        model,
        loadable.format,
        route,
        file,
        str(toolchain.compiler_cache),
        threads,
        compiles,
        example_from,
        budget,
        machine.cpu_features(),
    )
    environment = {"CXX": toolchain.native.compiler.path}
    answer = toolchain.workers.call(job, ExportAnswer, model_files=model.facts.model_files, environment=environment)
    return diagnosis.unless_disk_is_full(answer, Path(file).parent) if isinstance(answer, Failure) else answer


def _leave_job_file(loadable: Loadable, file: Path) -> None:
    """Writes a job file with relative paths, for people who start the C++ runner by hand."""
    if FORMATS[loadable.format].runs_in_cpp:
        job = core_job(loadable)
        relative = dataclasses.replace(job, artifact=Path(str(job.artifact)).name, probes=f"../{Path(job.probes).name}")
        files.write_record(file, relative)
