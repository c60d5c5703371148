"""Answers that are made for one command, in a scratch folder that links to the reference's files."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from vitbench.records.case import digest
from vitbench.records.errors import Cause, Failure
from vitbench.records.job import Job, Loadable, StoredModel
from vitbench.records.manifest import HAZARDS_FILE, PROBES_FILE, ModelFacts
from vitbench.records.promise import Declared
from vitbench.records.stand_in import OldFileJob, UpgradeJob, WideningJob
from vitbench.records.user_file import Calling, FileFacts
from vitbench.system import files, machine
from vitbench.system.workers import Workers

_FACTS = "facts.json"


def upgraded(workers: Workers, model: StoredModel) -> StoredModel | Failure:
    """A folder of artifacts schema 1 is left as it is, and its answers are made anew from those that it holds."""
    if model.facts.answers.probes:
        return model
    return _in_a_new_folder(workers, model, lambda folder: UpgradeJob(model, folder))


def with_its_declared_shapes(
    workers: Workers, loadable: Loadable, file: FileFacts, old_file: OldFileJob | None = None
) -> Loadable | Failure:
    """Unless `--dynamic` is given, a file promises the shapes that it declares.

    An older file is a fair judge only of those that it declares too.
    """
    model, dynamic = loadable.model, loadable.reference.dynamic
    declared = [_declared(file, loadable.calling)]
    declared += [_declared(old_file.file.facts, old_file.calling)] if old_file else []
    if dynamic or dynamic.none or model.facts.stateful or not all(each.is_free for each in declared):
        return loadable
    widened = _in_a_new_folder(
        workers, model, lambda folder: WideningJob(model, tuple(declared), folder, machine.threads_for_jobs(), old_file)
    )
    return widened if isinstance(widened, Failure) else replace(loadable, model=widened)


def _declared(file: FileFacts, calling: Calling) -> Declared:
    return Declared(file.shapes, calling.inputs, file.has_guards)


def _in_a_new_folder(workers: Workers, model: StoredModel, job: Callable[[str], Job]) -> StoredModel | Failure:
    """Files that declare the same shapes share one."""
    folder = workers.named_scratch(digest(job("")))
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        facts = files.read_record(folder / _FACTS, ModelFacts) or _made(workers, model, job(str(folder)), folder)
    if isinstance(facts, Failure):
        reason = f"The answers to hold it against could not be made: {facts}"
        remedy = facts.remedy or "Export it again, or give --dynamic with the shapes that you serve."
        return Failure(facts.cause if facts.cause.blameless else Cause.USAGE, reason, remedy=remedy)
    return replace(model, facts=facts, folder=str(folder))


def _made(workers: Workers, model: StoredModel, job: Job, folder: Path) -> ModelFacts | Failure:
    for file in Path(model.folder).glob("*.pt"):
        if file.name not in (PROBES_FILE, HAZARDS_FILE) and not (folder / file.name).exists():
            (folder / file.name).symlink_to(file)
    facts = workers.call(job, ModelFacts, model_files=model.facts.model_files)
    if not isinstance(facts, Failure):
        files.write_record(folder / _FACTS, facts)
    return facts
