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
    """Yields the paths that a request reads: its suite, models, weights, images and the user's functions."""
    suite, models, selections = request.suite, list(request.models), [request.flags]
    if suite is not None:
        yield from filter(None, [suite.file])
        models += [model for model, _ in suite.models]
        selections += [suite.top, *(table for _, table in suite.models)]
    for model in models:
        yield from _model_paths(model)
    for selection in selections:
        yield from map(Path, filter(None, [selection.weights, *(selection.inputs or ()), selection.validation]))
        yield from (Path(function.file) for function in (selection.metric, selection.runtime) if function)
        yield from _exporter_paths(selection.format or ())


def of_store(store: ArtifactStore) -> Iterator[Path]:
    """Yields the latest export's files, and all the files that they were made from."""
    yield store.plan_file
    if (plan := store.plan()) is None:
        return
    workdir = store.workdir(plan)
    for case in plan.cases:
        yield from store.files_of(case)
        reference, artifact = store.reference(case.reference), store.artifact(case)
        paths = [
            *(reference.read_files if reference else ()),
            *(artifact.exporter.read_files if artifact and artifact.exporter else ()),
        ]
        paths += [case.runtime.file] if case.runtime else []
        if (validation := case.validation) is not None:
            paths += [validation.path, *([validation.metric.file] if validation.metric else [])]
        yield from (
            workdir / path for path in [*paths, *_model_paths(case.reference.model), *_exporter_paths([case.target])]
        )


def of_nights(folder: Path | None, outputs: Iterable[Path]) -> Iterator[Path]:
    """Yields the outputs that are stored runs in `folder`. Results of `history` or `compare` do not count."""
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


def _model_paths(model: Model) -> Iterator[Path]:
    if not model.has_code:
        yield Path(model.spec)
    elif model.source is Source.FILE:
        yield Path(str(model.location))
    elif model.source is Source.HF:
        yield Path(model.name)
    elif model.name.startswith("local-dir:"):
        yield Path(model.name.partition(":")[2])


def _exporter_paths(targets: Iterable[Target]) -> Iterator[Path]:
    return (Path(target.exporter.location) for target in targets if target.exporter and target.exporter.in_file)
