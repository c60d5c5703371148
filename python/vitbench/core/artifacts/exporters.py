"""Runs a user's exporter, and learns what it saved. From then on its file is treated as `check` treats one."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vitbench.core.artifacts import calling, device_and_inputs, user_files
from vitbench.core.artifacts.context import ExportContext
from vitbench.formats import RUNTIME
from vitbench.formats.recognition import recognise
from vitbench.records.case import Case
from vitbench.records.errors import Cause, Failure, UsageError
from vitbench.records.export import Exported
from vitbench.records.job import ExporterAnswer, ExporterJob, Loadable, StoredModel
from vitbench.records.manifest import ArtifactManifest, Attempt, ExporterFacts, Step
from vitbench.records.user_file import UserFile
from vitbench.system import diagnosis, files
from vitbench.system.toolchain import Toolchain

FOLDER = "saved"
"""The exporter's own, inside the case's, so that it may name its files as it likes."""


def save(
    context: ExportContext, manifest: ArtifactManifest, case: Case, model: StoredModel, staged: Path, threads: int
) -> tuple[ArtifactManifest, Loadable | None]:
    """The manifest with its one attempt, and the file where there is one to load."""
    exporter, route, toolchain, start = (
        case.target.exporter,
        str(case.target.route),
        context.toolchain,
        time.monotonic(),
    )
    assert exporter is not None

    def failed(failure: Failure, known: ExporterFacts) -> tuple[ArtifactManifest, None]:
        attempt = Attempt(route, time.monotonic() - start, Step.EXPORT, failure)
        return replace(manifest, attempts=(attempt,), exporter=known), None

    (folder := staged / FOLDER).mkdir()
    # Before it runs, so that an edit made meanwhile counts as a change.
    own_file = {exporter.location: files.stamp(Path(exporter.location))} if exporter.in_file else {}
    job = ExporterJob(model, exporter, str(folder), str(toolchain.compiler_cache), threads)
    compiler = {"CXX": toolchain.native.compiler.path}
    answer = toolchain.workers.call(job, ExporterAnswer, model_files=model.facts.model_files, environment=compiler)
    if isinstance(answer, Failure):
        return failed(diagnosis.unless_disk_is_full(answer, staged), ExporterFacts(own_file))
    read_files = {path: files.stamp(Path(path)) for path in answer.read_files} | own_file
    known, path = ExporterFacts(read_files), folder / answer.file
    try:
        file = user_files.inspected(toolchain, recognise(str(path), case.runtime), model.reference.model)
    except UsageError as error:
        reason = f"What it saved cannot be used: {str(error).replace(str(path), answer.file)}"
        return failed(Failure(Cause.RAISED, reason, remedy="Return the path of the exported model."), known)
    known = replace(known, file_format=file.format, file_facts=file.facts)
    if isinstance(loadable := loadable_of(toolchain, path, known, model), Failure):
        return failed(loadable, known)
    attempts, findings = (Attempt(route, answer.seconds),), tuple(calling.caveats(file.facts))
    return replace(manifest, attempts=attempts, findings=findings, exporter=known), loadable


def with_an_idle_runtime(exported: Sequence[Exported]) -> UsageError | None:
    """Where every file that a `--runtime` was named for is of a known format, and would pass without it."""
    for runtime in dict.fromkeys(filter(None, (each.case.runtime for each in exported))):
        own = [each for each in exported if each.case.runtime == runtime]
        formats = [each.manifest and each.manifest.file_format for each in own]
        if all(format not in (None, RUNTIME) for format in formats):
            return UsageError(
                f"{own[0].case.target.route} saves {formats[0]}, which vitbench runs itself, so --runtime would "
                "not be called. Leave it out for this model, or save the file that your runtime makes of this one."
            )
    return None


def loadable_of(toolchain: Toolchain, file: Path, known: ExporterFacts, model: StoredModel) -> Loadable | Failure:
    """Unlike a file in `check`, it has no excuse for being made for other inputs: it was given an example."""
    assert known.file_format is not None and known.file_facts is not None
    user_file = UserFile(str(file), known.file_format, known.file_facts)
    return user_files.unfit_for_the_machine(toolchain, user_file, model.reference.device) or user_files.called(
        toolchain, user_file, model
    )


def with_likely_cause(failure: Failure, known: ExporterFacts, model: StoredModel) -> Failure:
    """Of a file that did not load or run."""
    if known.file_facts is None or failure.cause.blameless:
        return failure
    if (cause := known.file_facts.if_unloadable) is not None:
        return replace(failure, remedy=f"{cause.message} {cause.remedy}")
    if (other := device_and_inputs.other_inputs(known.file_facts, model.reference, model.facts.size)) is not None:
        return replace(failure, remedy=f"{other.reason} It must take inputs like `example`, and all of --dynamic.")
    return failure
