"""Learns what a user's file is and how to call it, and looks again at one that turns out broken."""

import dataclasses
from pathlib import Path

from vitbench.host import foreign, machine
from vitbench.host.foreign import ForeignFile
from vitbench.host.launcher import Launcher
from vitbench.host.toolchain import Toolchain
from vitbench.host.workers import Imported
from vitbench.judge import calling, fit, likeness
from vitbench.records.case import Model
from vitbench.records.errors import Failure
from vitbench.records.foreign import FileFacts, Likeness, Signature, WeightsPlace
from vitbench.records.formats import Format
from vitbench.records.job import Done, InspectionJob, LikenessJob, Mode, SignatureJob, StoredModel, WeightsJob
from vitbench.records.manifest import WEIGHTS_FILE
from vitbench.records.result import CaseResult


def inspected(toolchain: Toolchain, file: ForeignFile, model: Model) -> ForeignFile:
    """A file that does not load tells nothing more here, and its launch will say why."""
    job = InspectionJob(_absolute(file), file.format, model, file.facts)
    # Only where nothing is imported yet does it show which imports a file needs.
    facts = toolchain.workers.call(job, FileFacts, Imported.TORCH if file.facts.libraries else Imported.MODELS)
    return file if isinstance(facts, Failure) else dataclasses.replace(file, facts=facts)


def launcher_of(toolchain: Toolchain, file: ForeignFile, model: StoredModel, threads: int) -> Launcher | Failure:
    """The failure is what stands in the way, through no fault of the file."""
    facts, reference, arguments = file.facts, model.reference, model.survey.arguments
    if obstacle := (
        fit.other_device(facts, reference.device, toolchain.lack_of(facts.saved_on or "cpu"))
        or fit.other_inputs(facts, reference, model.survey.size)
        or fit.other_instructions(facts.instruction_sets, machine.cpu_features())
    ):
        return obstacle
    workers = toolchain.workers
    signature = workers.call(SignatureJob(model), Signature) if calling.needs_signature(facts, arguments) else None
    if isinstance(signature, Failure):
        return signature
    how = calling.calling_of(facts, reference.device, arguments, signature)
    if isinstance(how, Failure):
        return how
    if facts.weights is not WeightsPlace.INSIDE:
        how = dataclasses.replace(how, weights=str(workers.scratch() / WEIGHTS_FILE))
        done = workers.call(WeightsJob(_absolute(file), file.format, facts, model, str(how.weights)), Done)
        if isinstance(done, Failure):
            return calling.lacking_weights(done)
    launcher = Launcher(toolchain, model, file.format, Path(_absolute(file)), threads, how)
    return _refused_by_package(launcher) or launcher


def _refused_by_package(launcher: Launcher) -> Failure | None:
    """An AOTI package checks its inputs only when it is asked to."""
    if launcher.format is not Format.AOTI:
        return None
    failure = launcher.run(Mode.LOAD, environment={"AOTI_RUNTIME_CHECK_INPUTS": "1"}).failure
    return None if failure is None else fit.package_refusal(failure)


def reconsidered(case: CaseResult, file: ForeignFile, launcher: Launcher) -> CaseResult:
    """The case with the cause of its fault, or not judged where it was held against the wrong thing."""
    if not likeness.answers_wrongly(case):
        return likeness.with_cause_of_load_failure(case, file.facts)
    model, toolchain = launcher.model, launcher.toolchain
    job = LikenessJob(_absolute(file), file.format, launcher.calling, file.facts.weight_names, model)
    settings = toolchain.loader_settings if file.format is Format.AOTI else None
    seen = toolchain.workers.call(job, Likeness, environment=settings)
    holds_weights = file.facts.weights is not WeightsPlace.OUTSIDE
    share = foreign.share_of_weights(Path(model.folder, WEIGHTS_FILE), Path(file.path)) if holds_weights else None
    return likeness.reconsidered(case, model.reference.model, Likeness() if isinstance(seen, Failure) else seen, share)


def _absolute(file: ForeignFile) -> str:
    return str(Path(file.path).absolute())
