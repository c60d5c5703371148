"""Summarises stored results as `Night`s, which keep only what is compared, so that a thousand fit in memory."""

import datetime
import math
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from vitbench.formats import FORMATS
from vitbench.records.checklist import CheckItem, CheckOutcome, Topic
from vitbench.records.finding import ABOUT_THE_MEASUREMENT, Kind
from vitbench.records.gate import Exit, Gate
from vitbench.records.limits import MIN_STARTUP_US
from vitbench.records.result import Accuracy, CaseResult, Command, Environment, Result
from vitbench.records.sketch import Sketch
from vitbench.records.target import EAGER
from vitbench.records.words import RIGHT_VERDICTS, Verdict

_MAX_SHARD_GAP = datetime.timedelta(hours=20)
_IGNORED_KINDS = (*ABOUT_THE_MEASUREMENT, Kind.SLOWER, Kind.STARTUP, Kind.NOT_JUDGED)


@dataclass(frozen=True, slots=True)
class CaseSummary:
    verdict: Verdict | None
    is_expected: bool
    route: str | None
    route_rank: int
    """The route's index among the format's routes. A route that a later vitbench added comes last."""
    kinds: tuple[str, ...]
    reason: str
    log_latencies: tuple[float, ...]
    """The log of each launch's median latency."""
    log_slowdowns: tuple[float, ...]
    """The negated log of each launch's speedup over eager, so that more is worse, as with latencies."""
    costs: Mapping[Kind, float]
    is_the_model: bool = False
    sketch: Sketch | None = None
    accuracy: Accuracy | None = None
    """Only eager's is kept."""
    is_of_an_earlier_release: bool = False
    """Whether an earlier vitbench wrote it, so that it has no list of checks and a file's row has no sketch."""
    answers_were_not_compared: bool = False
    """Whether its night's comparison could not check the answers. They are then a baseline only if accepted."""
    meets_limit: Mapping[str, bool] = field(default_factory=dict)
    """Whether it met each speed limit that was settled, other than that against eager at the timed shape."""
    log_slowdowns_by_shape: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The negated log of each round's speedup over eager, at each of its largest shapes."""

    @classmethod
    def of(cls, case: CaseResult) -> "CaseSummary":
        launches, largest = (case.latency.launches, case.latency.largest) if case.latency else ((), ())
        medians = [statistics.median(launch.wall_us) for launch in launches if launch.wall_us]
        speedups = [] if case.format == EAGER else [launch.speedup for launch in launches if launch.speedup]
        costs = {
            Kind.MEMORY: case.peak_host_bytes,
            Kind.DEVICE_MEMORY: case.peak_device_bytes,
            Kind.EXPORT_TIME: case.export_seconds,
            Kind.STARTUP: case.startup_us and max(case.startup_us, MIN_STARTUP_US),
            Kind.ARTIFACT_SIZE: case.artifact_bytes,
            Kind.FLOPS: case.flops,
            Kind.ERROR_GREW: case.parity.error if case.parity else None,
        }
        right = case.verdict in RIGHT_VERDICTS
        routes = FORMATS[case.format].routes if case.format in FORMATS else ()
        return cls(
            verdict=case.verdict,
            is_expected=case.verdict is case.expected,
            route=case.route,
            route_rank=[*(route.name for route in routes), case.route].index(case.route),
            kinds=tuple({finding.kind: None for finding in case.findings if finding.kind not in _IGNORED_KINDS}),
            reason="" if right or not case.findings else case.findings[0].message.partition("\n")[0],
            log_latencies=tuple(math.log(median) for median in medians if right and median > 0),
            log_slowdowns=tuple(-math.log(speedup) for speedup in speedups if right and speedup > 0),
            costs={kind: value for kind, value in costs.items() if right and value and value > 0},
            is_the_model=case.format == EAGER and case.artifact is None,
            sketch=case.answers,
            accuracy=case.accuracy if case.format == EAGER else None,
            is_of_an_earlier_release=not case.checks,
            answers_were_not_compared=CheckItem(Topic.SAME_ANSWERS) in case.checks,
            meets_limit=_limits_met(case),
            log_slowdowns_by_shape={
                large.shape: tuple(-math.log(speedup) for speedup in large.speedups)
                for large in largest
                if right and large.speedups
            },
        )

    @property
    def is_right(self) -> bool:
        return self.verdict in RIGHT_VERDICTS

    @property
    def is_timed(self) -> bool:
        """Whether the case has latencies. One that is not right never has."""
        return bool(self.log_latencies)

    @property
    def log_latency(self) -> float | None:
        return statistics.median(self.log_latencies) if self.log_latencies else None

    @property
    def log_slowdown(self) -> float | None:
        return statistics.median(self.log_slowdowns) if self.log_slowdowns else None


def _limits_met(case: CaseResult) -> dict[str, bool]:
    return {
        f"{item.topic} {item.subject}".strip(): item.outcome is CheckOutcome.PASSED
        for item in case.checks
        if item.topic == Topic.STARTUP or (item.topic == Topic.SPEED and item.subject)
        if item.outcome in (CheckOutcome.PASSED, CheckOutcome.FAILED) and item.is_settled
    }


@dataclass(frozen=True)
class Night:
    created: str
    environment: Environment
    partial: bool
    cases: Mapping[str, CaseSummary]
    command: Command
    shards: frozenset[tuple[int, int]]
    accepted: bool
    failed_on: frozenset[tuple[str, str]]
    """The changes that its own `--baseline` found, by id and word."""
    was_incomplete: bool

    @classmethod
    def of(cls, result: Result) -> "Night":
        cases = {case.id: CaseSummary.of(case) for case in result.cases}
        shards = frozenset([result.shard] if result.shard else [])
        failed_on = frozenset(
            (change.id, change.change) for change in result.changes or () if Gate().of_change(change) is not Exit.OK
        )
        return cls(
            result.created,
            result.environment,
            result.partial,
            cases,
            result.command,
            shards,
            result.accepted,
            failed_on,
            any(finding.kind == Kind.INCOMPLETE for case in result.cases for finding in case.findings),
        )

    @property
    def missing_shards(self) -> list[str]:
        return missing_shards(self.shards)

    def misses(self, id: str, command: Command) -> bool:
        """Returns whether this night lacks a case that it should hold, given the command that last judged the case."""
        return id not in self.cases and not self.partial and command is self.command


def in_order(files: Iterable[Night]) -> list[Night]:
    """Sorts nights oldest first, and joins the shards of one sweep into one night, partial if any is missing."""
    joined: list[Night] = []
    for night in sorted(files, key=lambda night: moment(night.created)):
        earlier = joined[-1].shards if joined else frozenset()
        counts = {count for _, count in earlier | night.shards}
        fits = earlier and night.shards and earlier.isdisjoint(night.shards) and len(counts) == 1
        if fits and moment(night.created) - moment(joined[-1].created) < _MAX_SHARD_GAP:
            shards, cases = earlier | night.shards, {**joined.pop().cases, **night.cases}
            night = replace(night, cases=cases, shards=shards, partial=len(shards) < max(counts))
        joined.append(night)
    return joined


def with_allocators(ordered: Sequence[Night], next_allocator: dict[str, str] | None = None) -> list[Night]:
    """Gives each night that recorded no allocator settings those of the next night that did."""
    filled, known = [], next_allocator
    for night in reversed(ordered):
        known = known if night.environment.allocator is None else night.environment.allocator
        filled.append(replace(night, environment=replace(night.environment, allocator=known)))
    return filled[::-1]


def missing_shards(present: Collection[tuple[int, int]]) -> list[str]:
    counts = sorted({count for _, count in present})
    return [f"{number}/{count}" for count in counts for number in range(1, count + 1) if (number, count) not in present]


def moment(created: str) -> datetime.datetime:
    return datetime.datetime.fromisoformat(created.removesuffix("Z"))


def machine_of(environment: Environment) -> str:
    """Describes the machine, to identify a series of results. A host name would not do: in CI it changes nightly."""
    host = environment.cpu if environment.cpu != environment.device_name else None
    threads = f"{environment.threads} threads" if (environment.threads or 1) > 1 else None
    graphs = "CUDA graphs" if environment.cuda_graphs else None
    return ", ".join(filter(None, [environment.device_name or "unknown device", host, threads, graphs]))


def incomparable(old: Environment, new: Environment) -> str | None:
    """Returns why speed cannot be compared between two environments, or None if it can."""
    if machine_of(old) != machine_of(new):
        return f"the machine changed from {machine_of(old)} to {machine_of(new)}"
    if old.driver != new.driver:
        return f"the driver changed from {old.driver} to {new.driver}"
    before, after = old.allocator, new.allocator
    if before is None or after is None or before == after:
        return None
    return f"the allocator's settings changed ({'; '.join(_changed(before, after, between=': ', lacking='unset'))})"


def _changed(
    before: Mapping[str, str | None], after: Mapping[str, str | None], between: str = " ", lacking: str | None = None
) -> list[str]:
    return [
        f"{name}{between}{before.get(name, lacking)} → {after.get(name, lacking)}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]


def differences(old: Environment, new: Environment) -> list[str]:
    def versions(environment: Environment) -> dict[str, str | None]:
        main_versions = {name: getattr(environment, name) for name in ("torch", "cuda", "driver", "python", "vitbench")}
        return {**main_versions, **environment.libraries, "commit": environment.commit and environment.commit[:10]}

    return _changed(versions(old), versions(new))


def describe_differences(one: Environment, other: Environment) -> str:
    """Describes every difference between two environments. The text is empty if there is none."""
    return "; ".join(filter(None, [incomparable(one, other), *differences(one, other)]))
