"""The files and folders that a command is known to read, before it has started any job."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.planning.cases import Request
from vitbench.core.results import files as results
from vitbench.records.case import Model, Source
from vitbench.records.errors import UsageError
from vitbench.records.target import Target


def of_request(request: Request) -> Iterator[Path]:
    suite, models, selections = request.suite, list(request.models), [request.flags]
    if suite is not None:
        yield from filter(None, [suite.file])
        models += [model for model, _ in suite.models]
        selections += [suite.top, *(table for _, table in suite.models)]
    for model in models:
        yield from _of_model(model)
    for each in selections:
        yield from map(Path, filter(None, [each.weights, *(each.inputs or ()), each.validation]))
        yield from (Path(function.file) for function in (each.metric, each.runtime) if function)
        yield from _of_exporters(each.format or ())


def of_store(store: ArtifactStore) -> Iterator[Path]:
    """The latest export's own files, and all that they were made from."""
    yield store.plan_file
    if (plan := store.plan()) is None:
        return
    workdir = store.workdir(plan)
    for case in plan.cases:
        yield from store.files_of(case)
        reference, artifact = store.reference(case.reference), store.artifact(case)
        read = [
            *(reference.read_files if reference else ()),
            *(artifact.exporter.read_files if artifact and artifact.exporter else ()),
        ]
        read += [case.runtime.file] if case.runtime else []
        if (validation := case.validation) is not None:
            read += [validation.path, *([validation.metric.file] if validation.metric else [])]
        yield from (workdir / path for path in [*read, *_of_model(case.reference.model), *_of_exporters([case.target])])


def of_nights(folder: Path | None, outputs: Iterable[Path]) -> Iterator[Path]:
    """Those nights of a folder that an output names. An earlier `history` or `compare` there is no night."""
    existing = [output for output in outputs if output.is_file()]
    for file in folder.rglob("*") if folder and existing else ():
        if folder and results.is_read_from(folder, file) and file.is_file() and any(map(file.samefile, existing)):
            try:
                if results.read(file).command.is_a_night:
                    yield file
            except results.NewerSchemaError:
                yield file
            except UsageError:
                continue


def _of_model(model: Model) -> Iterator[Path]:
    if not model.has_code:
        yield Path(model.spec)
    elif model.source is Source.FILE:
        yield Path(str(model.location))
    elif model.source is Source.HF:
        yield Path(model.name)
    elif model.name.startswith("local-dir:"):
        yield Path(model.name.partition(":")[2])


def _of_exporters(targets: Iterable[Target]) -> Iterator[Path]:
    return (Path(each.exporter.location) for each in targets if each.exporter and each.exporter.in_file)
