"""Makes each reference once, and reuses it while nothing that it was made from has changed."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path

from vitbench.flows.workshop import Workshop
from vitbench.host import diagnosis, files
from vitbench.host.parallel import in_parallel
from vitbench.records.case import DEFAULT_SIZE, Case, Reference, Source, digest
from vitbench.records.errors import Cause, Failure, UsageError
from vitbench.records.job import IdentityAnswer, IdentityJob, ReferenceAnswer, ReferenceJob
from vitbench.records.manifest import ReferenceManifest


def ensure_references(shop: Workshop, references: Sequence[Reference]) -> dict[Reference, ReferenceManifest]:
    """Nothing in the store changes until every model has proved to be one that can be asked for."""
    code = files.source_digests(files.PACKAGE / "worker")
    keys = {reference: _key(shop, reference, code) for reference in references}
    manifests = {reference: kept for reference, key in keys.items() if (kept := _reusable(shop, reference, key))}
    manifests = {reference: manifests[reference] for reference in _as_their_sources_return_them(shop, manifests)}
    missing = [reference for reference in keys if reference not in manifests]
    if missing:
        shop.toolchain.workers.prepare()
        shop.progress.phase("references", len(missing))
        threads = shop.threads_each(len(missing))
        made = shop.side_by_side(
            lambda each: _make(shop, each, keys[each], threads), missing, lambda made: made[0].failure
        )
        for reference, (manifest, staged) in zip(missing, made, strict=True):
            shop.store.put_reference(reference, manifest, staged)
            manifests[reference] = manifest
    return manifests


def _as_their_sources_return_them(shop: Workshop, manifests: Mapping[Reference, ReferenceManifest]) -> list[Reference]:
    """A source may read what cannot be watched: a glob, a variable, a file from native code. So it is asked."""

    def is_the_same(reference: Reference) -> bool:
        if reference.is_fixed_by_its_name:
            return True
        job = IdentityJob(reference, str(shop.store.reference_folder(reference)))
        now = shop.toolchain.workers.call(job, IdentityAnswer)
        return isinstance(now, IdentityAnswer) and now.same_answer and now.identity == manifests[reference].identity

    return list(compress(manifests, in_parallel(is_the_same, manifests, shop.jobs, shop.toolchain.workers.stop)))


def unified(cases: Sequence[Case], manifests: Mapping[Reference, ReferenceManifest]) -> list[Case]:
    """A size that is given and the model's own may turn out to be one and the same. Their cases then share one."""
    first: dict[Reference, Reference] = {}
    sized = (dataclasses.replace(case.reference, size=manifests[case.reference].size) for case in cases)
    return [
        dataclasses.replace(case, reference=first.setdefault(key, case.reference))
        for case, key in zip(cases, sized, strict=True)
    ]


def _key(shop: Workshop, reference: Reference, code: list[str]) -> str:
    installation = shop.toolchain.installation
    device = shop.toolchain.cuda_device(reference.device)
    return digest(
        reference,
        code,
        installation.torch,
        installation.torch_commit,
        installation.python,
        device and device.name,
        sorted(item for item in os.environ.items() if item[0].startswith(("PYTHONPATH", "TIMM_"))),
    )


def _reusable(shop: Workshop, reference: Reference, key: str) -> ReferenceManifest | None:
    manifest, folder = shop.store.reference(reference), shop.store.reference_folder(reference)
    if shop.force or manifest is None or manifest.failure is not None or manifest.key != key:
        return None
    installed = shop.toolchain.installation.libraries
    unchanged = (
        all(installed.get(name, version) == version for name, version in manifest.libraries.items())
        and all(files.unchanged(folder / name, stamp) for name, stamp in manifest.files.items())
        and all(files.unchanged(Path(path), stamp) for path, stamp in manifest.read_files.items())
    )
    return manifest if unchanged else None


def _make(shop: Workshop, reference: Reference, key: str, threads: int) -> tuple[ReferenceManifest, Path]:
    model, staged = reference.model, shop.store.stage()
    with shop.progress.step(f"{model.spec} {reference.precision} b{reference.batch}"):
        job = ReferenceJob(reference, str(staged), threads)
        answer = shop.toolchain.workers.call(job, ReferenceAnswer)
    if isinstance(answer, Failure):
        if answer.cause is Cause.USAGE and not shop.unattended:
            raise UsageError(f"{model.spec}: {answer.reason}")
        failure = diagnosis.unless_disk_is_full(answer, staged)
        return ReferenceManifest(key, reference.size or DEFAULT_SIZE, None, failure), shop.store.stage()

    named = [model.weights, *reference.inputs, model.name if model.source is Source.HF else None]
    read = sorted({*answer.read_files, *(path for path in named if path and os.path.exists(path))})
    read_files = {path: files.stamp(Path(path)) for path in read}
    own_files = {file.name: files.stamp(file) for file in sorted(staged.iterdir())}
    checksums = [(name, stamp.sha256) for name, stamp in [*read_files.items(), *own_files.items()]]
    fingerprint = digest(key, checksums, sorted(answer.libraries.items()), answer.identity)
    survey = answer.survey
    return ReferenceManifest(
        key, survey.size, survey, None, own_files, read_files, answer.libraries, fingerprint, answer.identity
    ), staged
