"""`vitbench run --baseline`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from vitbench.flows import run
from vitbench.flows.group import Group
from vitbench.flows.measure import MeasureOptions, measure, play_again
from vitbench.flows.progress import Progress
from vitbench.host import results
from vitbench.host.toolchain import Toolchain
from vitbench.judge import changes, latency
from vitbench.judge.baseline import Baseline
from vitbench.judge.nights import Night, Sighting
from vitbench.records.case import DEFAULT_MARGIN_PERCENT
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.records.result import CaseResult, Change, Result
from vitbench.records.words import Verdict


@dataclasses.dataclass(frozen=True)
class StoredNights:
    nights: Sequence[Night]
    skipped: Sequence[str]

    @classmethod
    def read(cls, folder: Path) -> "StoredNights":
        """A folder that is not there yet is the first night's."""
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Give --baseline a folder of results, or use `vitbench compare`.")
        skipped = (
            [] if folder.exists() else [f"There is no folder {folder}. Unless this is the first night, check its name."]
        )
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
