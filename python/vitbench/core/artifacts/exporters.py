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
"""The subfolder of the case's folder that the exporter writes to, so that it may use any file names."""


def save(
    context: ExportContext, manifest: ArtifactManifest, case: Case, model: StoredModel, staged: Path, threads: int
) -> tuple[ArtifactManifest, Loadable | None]:
    """Runs the user's exporter. Returns the manifest with that one attempt, and the loadable if it succeeded."""
    exporter, route, toolchain, start = (
        case.target.exporter,
        str(case.target.route),
        context.toolchain,
        time.monotonic(),
    )
    assert exporter is not None

    def failed(failure: Failure, facts: ExporterFacts) -> tuple[ArtifactManifest, None]:
        attempt = Attempt(route, time.monotonic() - start, Step.EXPORT, failure)
        return replace(manifest, attempts=(attempt,), exporter=facts), None

    (folder := staged / FOLDER).mkdir()
    # The script is stamped before it runs, so that an edit made meanwhile counts as a change.
    script_stamp = {exporter.location: files.stamp(Path(exporter.location))} if exporter.in_file else {}
    job = ExporterJob(model, exporter, str(folder), str(toolchain.compiler_cache), threads)
    compiler = {"CXX": toolchain.native.compiler.path}
    answer = toolchain.workers.call(job, ExporterAnswer, model_files=model.facts.model_files, environment=compiler)
    if isinstance(answer, Failure):
        return failed(diagnosis.unless_disk_is_full(answer, staged), ExporterFacts(script_stamp))
    read_files = {path: files.stamp(Path(path)) for path in answer.read_files} | script_stamp
    exporter_facts, path = ExporterFacts(read_files), folder / answer.file
    try:
        file = user_files.inspected(toolchain, recognise(str(path), case.runtime), model.reference.model)
    except UsageError as error:
        reason = f"What it saved cannot be used: {str(error).replace(str(path), answer.file)}"
        return failed(Failure(Cause.RAISED, reason, remedy="Return the path of the exported model."), exporter_facts)
    exporter_facts = replace(exporter_facts, file_format=file.format, file_facts=file.facts)
    if isinstance(loadable := loadable_of(toolchain, path, exporter_facts, model), Failure):
        return failed(loadable, exporter_facts)
    attempts, findings = (Attempt(route, answer.seconds),), tuple(calling.caveats(file.facts))
    return replace(manifest, attempts=attempts, findings=findings, exporter=exporter_facts), loadable


def unused_runtime_error(exported: Sequence[Exported]) -> UsageError | None:
    """Returns an error if a `--runtime` would never be called, because all its files are of built-in formats."""
    for runtime in dict.fromkeys(filter(None, (export.case.runtime for export in exported))):
        exports = [export for export in exported if export.case.runtime == runtime]
        formats = [export.manifest and export.manifest.file_format for export in exports]
        if all(format not in (None, RUNTIME) for format in formats):
            return UsageError(
                f"{exports[0].case.target.route} saves {formats[0]}, which vitbench runs itself, so --runtime would "
                "not be called. Leave it out for this model, or save the file that your runtime makes of this one."
            )
    return None


def loadable_of(toolchain: Toolchain, file: Path, known: ExporterFacts, model: StoredModel) -> Loadable | Failure:
    """Makes an exporter's file loadable. Unlike in `check`, other inputs are no excuse: it was given an example."""
    assert known.file_format is not None and known.file_facts is not None
    user_file = UserFile(str(file), known.file_format, known.file_facts)
    return user_files.unfit_for_the_machine(toolchain, user_file, model.reference.device) or user_files.called(
        toolchain, user_file, model
    )


def with_likely_cause(failure: Failure, known: ExporterFacts, model: StoredModel) -> Failure:
    """Replaces the remedy for a file that did not load or run with the likely cause, where one is known."""
    if known.file_facts is None or failure.cause.blameless:
        return failure
    if (cause := known.file_facts.if_unloadable) is not None:
        return replace(failure, remedy=f"{cause.message} {cause.remedy}")
    if (other := device_and_inputs.other_inputs(known.file_facts, model.reference, model.facts.size)) is not None:
        return replace(failure, remedy=f"{other.reason} It must take inputs like `example`, and all of --dynamic.")
    return failure
