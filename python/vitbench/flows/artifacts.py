"""Takes one case along its routes, until a saved file loads and runs in a fresh process."""

import dataclasses
import os
import shutil
import time
from pathlib import Path

from vitbench.flows.workshop import Workshop
from vitbench.host import diagnosis, files
from vitbench.host.launcher import Launcher
from vitbench.records.case import Case, digest
from vitbench.records.errors import Cause, Failure
from vitbench.records.finding import Finding, Kind
from vitbench.records.formats import Format, Route
from vitbench.records.job import ExportAnswer, ExportJob, Mode, StoredModel
from vitbench.records.manifest import ArtifactManifest, Attempt, ReferenceManifest, Step

_COMPILER_SETTINGS = ("TORCHINDUCTOR_", "AOT_INDUCTOR_", "AOTINDUCTOR_", "ATEN_CPU_CAPABILITY")


def reusable(shop: Workshop, case: Case, reference: ReferenceManifest) -> ArtifactManifest | None:
    """A failed export is always tried again, for what stopped it may have passed. So is a route that hung or died."""
    manifest = shop.store.artifact(case)
    if shop.force or manifest is None or manifest.file is None or manifest.stamp is None:
        return None
    if any(each.failure and each.failure.cause in (Cause.TIMED_OUT, Cause.CRASHED) for each in manifest.attempts):
        return None
    current = (manifest.key, manifest.reference_fingerprint) == (_key(shop, case), reference.fingerprint)
    return (
        manifest if current and files.unchanged(shop.store.case_folder(case) / manifest.file, manifest.stamp) else None
    )


def make_artifact(shop: Workshop, case: Case, reference: ReferenceManifest, threads: int) -> ArtifactManifest:
    assert reference.survey is not None
    toolchain, model = shop.toolchain, shop.stored_model(case.reference, reference.survey)
    manifest = ArtifactManifest(
        key=_key(shop, case),
        reference_fingerprint=reference.fingerprint,
        torch=toolchain.installation.torch,
        hardware=toolchain.hardware(case.reference.device),
        attempts=(),
    )
    for route in case.target.routes:
        staged = shop.store.stage()
        launcher = Launcher(toolchain, model, case.target.format, staged / route.file)
        attempt, findings = _attempt(shop, launcher, route, threads)
        manifest = dataclasses.replace(manifest, attempts=(*manifest.attempts, attempt))
        if attempt.failure is None:
            manifest = dataclasses.replace(
                manifest,
                file=route.file,
                stamp=files.stamp(staged / route.file),
                outputs=tuple(output.name for output in model.survey.outputs),
                findings=(*findings, *_removed_api(shop, case)),
            )
            _leave_job_file(launcher, staged / "job.json")
            break
        shutil.rmtree(staged)
        staged.mkdir()
        if attempt.failure.cause.blameless:  # The next route would hide it behind a fallback.
            break
    shop.store.put_artifact(case, manifest, staged)
    return manifest


def _key(shop: Workshop, case: Case) -> str:
    """What a compiled artifact depends on beyond its reference."""
    if case.target.format is not Format.AOTI:
        return ""
    settings = sorted(
        item for item in os.environ.items() if item[0].startswith(_COMPILER_SETTINGS) and "CACHE_DIR" not in item[0]
    )
    return digest(shop.toolchain.hardware(case.reference.device), shop.toolchain.native.compiler, settings)


def _attempt(shop: Workshop, launcher: Launcher, route: Route, threads: int) -> tuple[Attempt, tuple[Finding, ...]]:
    toolchain, start = shop.toolchain, time.monotonic()
    answer = save(shop, launcher.model, launcher.format, route.name, Path(str(launcher.artifact)), threads)
    if isinstance(answer, Failure):
        return Attempt(route.name, time.monotonic() - start, Step.EXPORT, answer), ()
    toolchain.native.ensure(toolchain.workers)
    if (failure := launcher.run(Mode.LOAD).failure) is not None:
        return Attempt(route.name, answer.seconds, Step.LOAD, failure), ()
    if launcher.format is Format.AOTI and (failure := launcher.run(Mode.LOAD, from_python=True).failure) is not None:
        return Attempt(route.name, answer.seconds, Step.PYTHON_LOAD, failure), ()
    return Attempt(route.name, answer.seconds), answer.findings


def save(
    shop: Workshop, model: StoredModel, format: Format, route: str, file: Path, threads: int
) -> ExportAnswer | Failure:
    toolchain = shop.toolchain
    job = ExportJob(model, format, route, str(file), str(toolchain.compiler_cache), threads)
    environment = {"CXX": toolchain.native.compiler.path}
    answer = toolchain.workers.call(job, ExportAnswer, model_files=model.survey.model_files, environment=environment)
    return diagnosis.unless_disk_is_full(answer, file.parent) if isinstance(answer, Failure) else answer


def _removed_api(shop: Workshop, case: Case) -> list[Finding]:
    installation = shop.toolchain.installation
    if case.target.format is not Format.TORCHSCRIPT or installation.public_torchscript:
        return []
    message = (
        f"torch {installation.torch} has no public torch.jit.script, trace or save. "
        "This file was made with their private twins."
    )
    return [
        Finding(
            Kind.REMOVED_API,
            message,
            "Your own export script will fail on this torch. Move to aoti, or export with an older torch.",
        )
    ]


def _leave_job_file(launcher: Launcher, file: Path) -> None:
    """For those who run the runner by hand."""
    if launcher.format.runs_in_cpp:
        job = launcher.job()
        relative = dataclasses.replace(job, artifact=Path(str(job.artifact)).name, probes=f"../{Path(job.probes).name}")
        files.write_record(file, relative)
