"""Makes each reference once, and reuses it while nothing that it was made from has changed."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path

from vitbench.core.artifacts.context import ExportContext
from vitbench.formats import FORMATS
from vitbench.records import secrets
from vitbench.records.case import DEFAULT_SIZE, Case, Reference, Source, digest
from vitbench.records.errors import Cause, Failure, UsageError
from vitbench.records.job import BuildJob, Done, IdentityAnswer, IdentityJob, ReferenceAnswer, ReferenceJob
from vitbench.records.manifest import STATE_FILE, WEIGHTS_FILE, ReferenceManifest
from vitbench.records.user_file import FileFacts
from vitbench.system import diagnosis, files, machine
from vitbench.system.parallel import in_parallel

_CODE_THAT_MAKES_A_REFERENCE = (
    "core/reference",
    "models",
    "worker",
    "records",
    "formats/pairing.py",
    *(f"core/{part}/worker" for part in ("artifacts", "parity", "accuracy")),
)


def ensure_references(
    context: ExportContext, references: Sequence[Reference], file: FileFacts | None = None, cache: Path | None = None
) -> dict[Reference, ReferenceManifest]:
    """Reuses or makes each reference. The store is not changed until every model is known to be a valid request.

    `file` is what a user's file promises, and `cache` the folder in which answers are kept between commands.
    """
    code = files.source_digests(*(files.PACKAGE / part for part in _CODE_THAT_MAKES_A_REFERENCE))
    keys = {reference: _key(context, reference, code) for reference in references}
    manifests = {reference: kept for reference, key in keys.items() if (kept := _reusable(context, reference, key))}
    manifests = {reference: manifests[reference] for reference in _unchanged_references(context, manifests)}
    missing = [reference for reference in keys if reference not in manifests]
    if missing:
        context.toolchain.workers.prepare()
        _refuse_bad_models(context, missing)
        context.progress.phase("Running eager and float64, for the answers to check against", len(missing))
        context = context.within_gpu_memory(reference.device for reference in missing)
        threads = context.threads_each(len(missing))

        def make(reference: Reference) -> tuple[ReferenceManifest, Path]:
            cached = (
                (str(cache), digest(keys[reference], machine.cpu_name(), machine.cpu_features())) if cache else None
            )
            return _make(
                context, ReferenceJob(reference, str(context.store.stage()), threads, file, cached), keys[reference]
            )

        results = context.side_by_side(make, missing, lambda result: result[0].failure)
        for reference, (manifest, staged) in zip(missing, results, strict=True):
            context.store.put_reference(reference, manifest, staged)
            manifests[reference] = manifest
    return manifests


def _refuse_bad_models(context: ExportContext, missing: Sequence[Reference]) -> None:
    """Builds the queued models now, so that a bad name or weights file fails early. The first jobs check their own."""
    first = {reference.model for reference in missing[: context.jobs]}
    waiting = {reference.model: reference for reference in missing if reference.model not in first}

    def try_building(reference: Reference) -> None:
        answer = context.toolchain.workers.call(BuildJob(reference), Done)
        if isinstance(answer, Failure) and answer.cause is Cause.USAGE:
            raise UsageError(f"{reference.model.spec}: {secrets.concealed(answer.reason, reference.model.kwargs)}")

    if not context.unattended:
        in_parallel(try_building, waiting.values(), context.jobs, context.toolchain.workers.stop)


def _unchanged_references(context: ExportContext, manifests: Mapping[Reference, ReferenceManifest]) -> list[Reference]:
    """Rebuilds models to see which are unchanged, since their code may read globs, variables or files untracked."""

    def is_the_same(reference: Reference) -> bool:
        if reference.is_fixed_by_its_name:
            return True
        job = IdentityJob(reference, str(context.store.reference_folder(reference)))
        now = context.toolchain.workers.call(job, IdentityAnswer)
        return isinstance(now, IdentityAnswer) and now.same_answer and now.identity == manifests[reference].identity

    return list(compress(manifests, in_parallel(is_the_same, manifests, context.jobs, context.toolchain.workers.stop)))


def unified(cases: Sequence[Case], manifests: Mapping[Reference, ReferenceManifest]) -> list[Case]:
    """Makes cases share one reference where an explicit size turns out to be the model's default size."""
    first: dict[Reference, Reference] = {}
    sized = (dataclasses.replace(case.reference, size=manifests[case.reference].size, built_at=None) for case in cases)
    return [
        dataclasses.replace(case, reference=first.setdefault(key, case.reference))
        for case, key in zip(cases, sized, strict=True)
    ]


def sharing_files(cases: Sequence[Case], manifests: Mapping[Reference, ReferenceManifest]) -> list[Case]:
    """Makes the cases of a dynamic range share the file of the first of them that has the same weights.

    So a reference that failed, or whose factory returned another model this time, costs the others nothing.
    """
    firsts: dict[object, Reference] = {}

    def with_file_source(case: Case) -> Case:
        reference, stored = case.reference, manifests[case.reference].files
        if case.file_from is None or WEIGHTS_FILE not in stored or not FORMATS[case.target.format].has_file:
            return dataclasses.replace(case, file_from=None)
        weights = [stored[name].sha256 for name in (WEIGHTS_FILE, STATE_FILE) if name in stored]
        first = firsts.setdefault((case.file_from, case.target, reference.precision, *weights), reference)
        return dataclasses.replace(case, file_from=None if first == reference else first)

    return [with_file_source(case) for case in cases]


def _key(context: ExportContext, reference: Reference, code: list[str]) -> str:
    installation = context.toolchain.installation
    device = context.toolchain.cuda_device(reference.device)
    return digest(
        reference,
        code,
        installation.torch,
        installation.torch_commit,
        installation.python,
        device and device.name,
        sorted(item for item in os.environ.items() if item[0].startswith(("PYTHONPATH", "TIMM_"))),
    )


def _reusable(context: ExportContext, reference: Reference, key: str) -> ReferenceManifest | None:
    manifest, folder = context.store.reference(reference), context.store.reference_folder(reference)
    if context.force or manifest is None or manifest.failure is not None or manifest.key != key:
        return None
    installed = context.toolchain.installation.libraries
    unchanged = (
        all(installed.get(name, version) == version for name, version in manifest.libraries.items())
        and all(files.unchanged(folder / name, stamp) for name, stamp in manifest.files.items())
        and all(files.unchanged(Path(path), stamp) for path, stamp in manifest.read_files.items())
    )
    return manifest if unchanged else None


def _make(context: ExportContext, job: ReferenceJob, key: str) -> tuple[ReferenceManifest, Path]:
    reference, model, staged = job.reference, job.reference.model, Path(job.folder)
    with context.progress.step(f"{model.spec} {reference.precision} b{reference.batch}") as failed:
        answer = context.toolchain.workers.call(job, ReferenceAnswer)
        if isinstance(answer, Failure):
            failed.set()
    if isinstance(answer, Failure):
        answer = secrets.concealed(answer, model.kwargs)
        if answer.cause is Cause.USAGE and not context.unattended:
            raise UsageError(f"{model.spec}: {answer.reason}")
        failure = diagnosis.unless_disk_is_full(answer, staged)
        return ReferenceManifest(key, reference.size or DEFAULT_SIZE, None, failure), context.store.stage()

    named = [model.weights, *reference.inputs, model.name if model.source is Source.HF else None]
    read = sorted({*answer.read_files, *(path for path in named if path and os.path.exists(path))})
    read_files = {path: files.stamp(Path(path)) for path in read}
    stored_files = {file.name: files.stamp(file) for file in sorted(staged.iterdir())}
    checksums = [(name, stamp.sha256) for name, stamp in [*read_files.items(), *stored_files.items()]]
    fingerprint = digest(key, checksums, sorted(answer.libraries.items()), answer.identity)
    facts = answer.facts
    if facts.sketch is not None:
        weights = {read_files[path].sha256[:16] for path in (*answer.weight_files, model.weights) if path in read_files}
        facts = dataclasses.replace(
            facts, sketch=dataclasses.replace(facts.sketch, weight_files=tuple(sorted(weights)))
        )
    return ReferenceManifest(
        key, facts.size, facts, None, stored_files, read_files, answer.libraries, fingerprint, answer.identity
    ), staged
