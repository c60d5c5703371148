"""`vitbench report`: several stored runs, or the shards of a sweep, as one result."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from vitbench.core.results import files as results
from vitbench.core.results import incomplete, nights
from vitbench.records.errors import UsageError
from vitbench.records.finding import Kind
from vitbench.records.result import Change, Result


def merge(files: Sequence[Path]) -> Result:
    """Merges stored results into one. Where two hold the same case, the later one wins."""
    read = sorted(((results.read(file), file) for file in files), key=lambda pair: pair[0].created)
    newest = read[-1][0]
    if len(read) == 1:
        return newest
    if other := next((file for result, file in read if not result.command.is_a_night), None):
        raise UsageError(
            f"{other} comes from a comparison or from `tune`, and only runs can be merged. Report it alone."
        )
    read = _split_by_threads(read)
    newest = read[-1][0]
    parts = sorted((result for result, _ in read), key=lambda result: result.shard or (0, 0))
    latest = {case.id: case for result, _ in read for case in result.cases}
    notes = [f"{len(read)} results are merged."]
    if repeated := sum(len(part.cases) for part in parts) - len(latest):
        notes.append(
            f"{repeated} cases appear in more than one, and the latest is shown. `vitbench history` compares them."
        )
    for result, file in read[:-1]:
        if unlike := nights.describe_differences(newest.environment, result.environment):
            if shared := next((case.id for case in result.cases if latest[case.id] is not case), None):
                raise UsageError(
                    f"{file} would lose {shared} to a run unlike its own: {unlike}. Use `vitbench compare`."
                )
            notes.append(f"In {file}: {unlike}.")
    changes = {(change.id, change.change): change for result, _ in read for change in result.changes or ()}
    message = "Its result is not among those given. Add it, or run that shard again."
    shards = nights.missing_shards({part.shard for part in parts if part.shard})
    missing = [Change(f"shard {shard}", Kind.NOT_JUDGED, message) for shard in shards]
    merged = dataclasses.replace(
        newest,
        cases=tuple({case.id: latest[case.id] for part in parts for case in part.cases}.values()),
        partial=bool(missing) or all(part.partial and part.shard is None for part in parts),
        notes=tuple(notes),
        changes=(*changes.values(), *missing) or None,
        shard=None,
        accepted=all(part.accepted for part in parts),
    )
    return _mark_missing_shards(merged, shards)


def _split_by_threads(read: list[tuple[Result, Path]]) -> list[tuple[Result, Path]]:
    """Adds the thread count to each case's id if the runs differ in it, so that their cases are shown side by side."""
    if len({result.environment.threads or 1 for result, _ in read}) < 2:
        return read

    def marked(result: Result) -> Result:
        threads = result.environment.threads or 1
        cases = (
            case if case.threads else dataclasses.replace(case, id=f"{case.id}/threads={threads}", threads=threads)
            for case in result.cases
        )
        environment = dataclasses.replace(result.environment, threads=None)
        return dataclasses.replace(result, cases=tuple(cases), environment=environment, partial=True)

    return [(marked(result), file) for result, file in read]


def shown(result: Result) -> Result:
    """Marks a shard that is reported alone as incomplete. Its file is unchanged, so that it can still be merged."""
    return _mark_missing_shards(result, nights.missing_shards([result.shard] if result.shard else []))


def _mark_missing_shards(result: Result, shards: Sequence[str]) -> Result:
    return incomplete.marked(result, [incomplete.lacking_shards("This report", shards)] if shards else [])
