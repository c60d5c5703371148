"""Answers that are made for one command, in a scratch folder. The artifacts folder is never changed by a run."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from vitbench.formats import pairing
from vitbench.records.case import Reference, digest
from vitbench.records.errors import Cause, Failure
from vitbench.records.job import ReferenceAnswer, ReferenceJob, StoredModel, UpgradeJob
from vitbench.records.manifest import HAZARDS_FILE, PROBES_FILE, ModelFacts
from vitbench.records.user_file import FileFacts
from vitbench.system import files, machine
from vitbench.system.workers import Workers

_FACTS = "facts.json"


def promise_of(file: FileFacts, reference: Reference) -> FileFacts | None:
    """Returns the shapes that the file declares and is checked on, or None if `--dynamic` overrides them."""
    return None if reference.dynamic or reference.dynamic.none else pairing.promise_of(file)


def upgraded_and_writable(workers: Workers, model: StoredModel) -> StoredModel | Failure:
    """Upgrades a stored reference's answers if they are old, and links it into a scratch folder if it lacks noise."""
    if not model.facts.answers.probes:  # Artifacts schema 1.

        def upgrade(folder: Path) -> ModelFacts | Failure:
            _link_files(model, folder, but=(PROBES_FILE, HAZARDS_FILE))
            return workers.call(UpgradeJob(model, str(folder)), ModelFacts, model_files=model.facts.model_files)

        return _make_in_scratch(workers, model, "upgraded", upgrade)
    if model.facts.answers.has_full_noise:
        return model
    _link_files(model, folder := workers.scratch())
    return replace(model, folder=str(folder))


def for_an_exporters_file(workers: Workers, model: StoredModel, file: FileFacts) -> StoredModel | Failure:
    """Returns a reference that fits an exporter's file, whose shapes are known only once it has been saved."""
    promise = promise_of(file, model.reference)
    lacks_a_signature = model.facts.signature is None and pairing.needs_signature(file, model.facts.arguments)
    if promise is None and not lacks_a_signature:
        return model

    def make(folder: Path) -> ModelFacts | Failure:
        job = ReferenceJob(model.reference, str(folder), machine.threads_for_jobs(), promise, stored=model)
        answer = workers.call(job, ReferenceAnswer, model_files=model.facts.model_files)
        return answer if isinstance(answer, Failure) else replace(answer.facts, model_files=model.facts.model_files)

    return _make_in_scratch(workers, model, promise, make)


def _make_in_scratch(
    workers: Workers, model: StoredModel, purpose: object, make: Callable[[Path], ModelFacts | Failure]
) -> StoredModel | Failure:
    """Makes answers in a scratch folder. Calls with the same model and purpose share the folder and its answers."""
    folder = workers.named_scratch(digest(model, purpose))
    with FileLock(folder / "lock"):
        facts = files.read_record(folder / _FACTS, ModelFacts) or make(folder)
        if isinstance(facts, Failure):
            reason = f"The answers to check it against could not be made: {facts}"
            remedy = facts.remedy or "Export it again, or give --dynamic with the shapes that you serve."
            return Failure(facts.cause if facts.cause.blameless else Cause.USAGE, reason, remedy=remedy)
        files.write_record(folder / _FACTS, facts)
    return replace(model, facts=facts, folder=str(folder))


def _link_files(model: StoredModel, folder: Path, but: tuple[str, ...] = ()) -> None:
    for file in Path(model.folder).glob("*.pt"):
        if file.name not in but and not (folder / file.name).exists():
            (folder / file.name).symlink_to(file)
