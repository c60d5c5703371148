"""`vitbench run --baseline`: tonight against the last ten nights."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vitbench.records.errors import UsageError
from vitbench.records.result import Change, Environment
from vitbench.trends import changes, nights, results
from vitbench.trends.nights import CaseSummary, Night
from vitbench.trends.steps import BASELINE_NIGHTS, LEAST_BASELINE_NIGHTS

_MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Baseline:
    same_machine: Sequence[Night]
    """Oldest first, like the next."""
    comparable: Sequence[Night]
    margin: float

    @classmethod
    def of(cls, stored: Sequence[Night], here: Environment, margin_percent: float) -> "Baseline":
        own = nights.in_order(each for each in stored if nights.machine_of(each.environment) == nights.machine_of(here))
        comparable = [night for night in own if nights.incomparable(night.environment, here) is None]
        return cls(own, comparable, math.log1p(margin_percent / 100))

    def slowdown(self, id: str, tonight: CaseSummary) -> tuple[float, str] | None:
        """How far it is beyond the baseline, and by which signal, where that is too far."""
        past = [night.cases[id] for night in self.comparable if id in night.cases and night.cases[id].log_latencies]
        past = past[-BASELINE_NIGHTS:]
        if (beyond := self._beyond([each.log_slowdown for each in past], tonight.log_slowdown, 1)) is not None:
            return beyond, " that it took on earlier nights, measured against eager"
        # Until there are a few nights, nobody knows how far the machine's own pace wanders.
        beyond = self._beyond([each.log_latency for each in past], tonight.log_latency, LEAST_BASELINE_NIGHTS)
        return None if beyond is None else (beyond, " that it took on earlier nights")

    def other_changes(self, tonight: Night) -> Iterator[Change]:
        """Since the last night on which each case was judged."""
        last = {id: case for night in self.same_machine for id, case in night.cases.items() if case.verdict is not None}
        like = (
            night for night in reversed(self.same_machine) if not night.partial and night.command is tonight.command
        )
        whole = next((night.cases for night in like), {})
        for id in {**({} if tonight.partial else whole), **tonight.cases} if last else ():
            old, new = last.get(id), tonight.cases.get(id)
            yield from changes.between(id, old, new, tonight.created)
            yield from changes.costlier(id, old, new, tonight.created) if old and new else ()

    def note(self, here: Environment) -> str:
        if not self.same_machine:
            return f"The baseline has no night of {nights.machine_of(here)}, so nothing was compared."
        last = self.same_machine[-1].environment
        if not self.comparable:
            return f"Speed is not compared with the baseline, because {nights.incomparable(last, here)}."
        besides = "; ".join(nights.differences(last, here))
        count = min(len(self.comparable), BASELINE_NIGHTS)
        return f"The baseline is the last {count} night{'s' * (count > 1)}." + (
            f" Since then: {besides}." if besides else ""
        )

    def _beyond(self, past: Sequence[float | None], tonight: float | None, least_nights: int) -> float | None:
        values = [value for value in past if value is not None]
        if tonight is None or len(values) < least_nights:
            return None
        centre = statistics.median(values)
        spread = _MAD_TO_DEVIATION * statistics.median(abs(value - centre) for value in values)
        return tonight - centre if tonight - centre > self.margin + 2 * spread else None
