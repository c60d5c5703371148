"""Adds the modules and the operators that grew to a slowdown between two sides."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vitbench.core.launching.launcher import Launcher
from vitbench.core.presenting import wording
from vitbench.core.profile.measuring import profile_case
from vitbench.core.profile.times import Times
from vitbench.records import secrets
from vitbench.records.errors import Failure
from vitbench.records.evidence import Evidence
from vitbench.records.result import CaseResult, Change

_MOST_NAMED, _LEAST_SHARE_OF_THE_GROWTH = 4, 0.05


def with_what_grew(
    launcher: Launcher, change: Change, sides: Sequence[tuple[Evidence, CaseResult]], shape: str | None = None
) -> Change:
    """`sides` holds the case before and after."""
    if not all(row.latency for _, row in sides):
        return replace(change, message=f"{change.message}\nIt was not profiled, because one side has no latency.")
    profiles = [profile_case(launcher, evidence, row.latency, shape=shape) for evidence, row in sides if row.latency]
    if failure := next((profile for profile in profiles if isinstance(profile, Failure)), None):
        why = secrets.concealed(
            str(failure), [kwarg for case, _ in sides for kwarg in case.case.reference.model.kwargs]
        )
        return replace(change, message=f"{change.message}\nIt could not be profiled: {why}")
    before, after = (profile for profile in profiles if isinstance(profile, Times))
    least_us = _LEAST_SHARE_OF_THE_GROWTH * (after.call_us - before.call_us)
    modules = (
        {row.module or "the model's own forward": row.time_us for row in side.modules} for side in (before, after)
    )
    operators = ({row.name: row.time_us for row in side.operators} for side in (before, after))
    grown = {"Modules": _grown(*modules, least_us=least_us), "Operators": _grown(*operators, least_us=least_us)}
    lines = (f"{title} that grew: {'; '.join(names)}." for title, names in grown.items() if names)
    return replace(change, message="\n".join([change.message, *lines]))


def _grown(before: Mapping[str, float], after: Mapping[str, float], *, least_us: float) -> list[str]:
    growth = {name: time_us - before.get(name, 0) for name, time_us in after.items()}
    return [
        f"{name}, from {wording.duration(before.get(name, 0))} to {wording.duration(after[name])}"
        for name in sorted(growth, key=growth.__getitem__, reverse=True)[:_MOST_NAMED]
        if growth[name] > max(0, least_us)
    ]
