"""What works from stored results: `compare`, `history`, `report`, and `run --baseline`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from vitbench.flows import run
from vitbench.flows.group import Group
from vitbench.flows.measure import MeasureOptions, measure, play_again
from vitbench.flows.progress import Progress
from vitbench.host import results
from vitbench.host.toolchain import Toolchain
from vitbench.judge import changes, history, latency, nights
from vitbench.judge.baseline import Baseline
from vitbench.judge.nights import Night, Sighting
from vitbench.records.case import DEFAULT_MARGIN_PERCENT
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.records.result import CaseResult, Change, Result
from vitbench.records.words import Verdict


def follow_history(folder: Path, margin_percent: float | None) -> Result:
    skipped: list[str] = []
    margin = history.LEAST_STEP_PERCENT if margin_percent is None else margin_percent
    result = history.follow(results.read_folder(folder, skipped), margin)
    if result is None:
        raise UsageError(
            "\n".join([f"There is no result of a run in {folder}. `vitbench run` writes them to ./results.", *skipped])
        )
    return dataclasses.replace(result, notes=(*result.notes, *skipped))


def merge(files: Sequence[Path]) -> Result:
    """Several runs as one. Where two hold the same case, the later counts."""
    read = sorted(((results.read(file), file) for file in files), key=lambda pair: pair[0].created)
    newest = read[-1][0]
    if len(read) == 1:
        return newest
    if other := next((file for result, file in read if not result.command.is_a_night), None):
        raise UsageError(f"{other} is a comparison, and only runs can be merged. Report it alone.")
    cases = {case.id: case for result, _ in read for case in result.cases}
    notes = [f"{len(read)} results are merged."]
    if repeated := sum(len(result.cases) for result, _ in read) - len(cases):
        notes.append(
            f"{repeated} cases stand in more than one, and the latest is shown. `vitbench history` compares them."
        )
    for result, file in read[:-1]:
        why = nights.incomparable(newest.environment, result.environment)
        if differences := [*filter(None, [why]), *nights.differences(newest.environment, result.environment)]:
            notes.append(f"In {file}: {'; '.join(differences)}.")
    found = {(change.id, change.change): change for result, _ in read for change in result.changes or ()}
    return dataclasses.replace(
        newest, cases=tuple(cases.values()), notes=tuple(notes), changes=tuple(found.values()) or None
    )


@dataclasses.dataclass(frozen=True)
class StoredNights:
    nights: Sequence[Night]
    skipped: Sequence[str]

    @classmethod
    def read(cls, folder: Path) -> "StoredNights":
        """A folder that is not there yet is the first night's."""
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Give --baseline a folder of results, or use `vitbench compare`.")
        skipped: list[str] = []
        return cls([Night.of(result) for result in results.read_folder(folder, skipped)], skipped)


def run_against(
    stored: StoredNights,
    toolchain: Toolchain,
    groups: Sequence[Group],
    options: MeasureOptions,
    progress: Progress,
    partial: bool,
) -> Result:
    speeds = measure(groups, options, progress)
    screened = run.result_of(toolchain, groups, speeds, options)
    margin = DEFAULT_MARGIN_PERCENT if options.margin_percent is None else options.margin_percent
    baseline = Baseline.of(stored.nights, screened.environment, margin)

    suspects = {case.id: case for case in screened.cases if baseline.slowdown(case.id, Sighting.of(case))}
    slower: dict[str, Change] = {}
    for group, fresh in play_again(groups, suspects.keys(), options, progress):
        for id in suspects.keys() & group.entrants.keys():
            again = dataclasses.replace(
                suspects[id], latency=latency.latency_of(id, group.eager_of[id], fresh, None, 1)
            )
            if (slowdown := baseline.slowdown(id, Sighting.of(again))) is not None:
                slower[id] = changes.in_speed(id, slowdown[0], screened.created, slowdown[1])

    result = dataclasses.replace(
        run.result_of(toolchain, groups, speeds, options), created=screened.created, partial=partial
    )
    return dataclasses.replace(
        result,
        cases=tuple(_slowed(case, slower[case.id]) if case.id in slower else case for case in result.cases),
        changes=(*baseline.other_changes(Night.of(result)), *slower.values()),
        notes=(baseline.note(result.environment), *stored.skipped),
    )


def _slowed(case: CaseResult, change: Change) -> CaseResult:
    finding = Finding(
        Kind.SLOWER, change.message, "Look at what changed since the last night. `vitbench history` dates a step."
    )
    verdict = Verdict.SLOW if case.verdict is Verdict.OK else case.verdict
    return dataclasses.replace(case, verdict=verdict, findings=(finding, *case.findings))
