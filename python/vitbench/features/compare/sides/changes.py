"""What changed from one torch release to the next, and the search for the first that shows it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from packaging.version import Version

from vitbench.core.results import incomplete
from vitbench.core.results.nights import CaseSummary
from vitbench.core.speed.ratios import Speed
from vitbench.features.compare import changes, model_checks
from vitbench.records.result import Change, Release, Result


def changes_across(releases: Sequence[Release], speeds: Sequence[Mapping[str, Speed]]) -> list[Change]:
    """Lists the changes, each dated by the first release that shows it. `speeds` are relative to the first release."""
    summaries = [{case.id: CaseSummary.of(case) for case in release.cases} for release in releases]
    first_changes: dict[tuple[str, str], Change] = {}
    for index, (before, after) in enumerate(pairwise(summaries), start=1):
        since = version_of(releases[index])
        for id in {**before, **after}:
            case_changes = list(changes.between(id, before.get(id), after.get(id), since))
            for earlier_cases in (summaries[0], before):
                case_changes += model_checks.changes_in(
                    id, model_checks.check_pair(earlier_cases.get(id), after.get(id)), since
                )
            if id in summaries[0] and id in after:
                case_changes += changes.costlier(id, summaries[0][id], after[id], since)
                speed = speeds[index].get(id) if summaries[0][id].is_right and after[id].is_right else None
                # Only a slowdown fails anything, so only that is worth confirming rounds.
                if speed and speed.interval and (speed.slow or speed.interval[1] < -speed.limit):
                    low, high = map(math.exp, speed.interval)
                    case_changes.append(
                        changes.in_speed(
                            id, speed.log_ratio, since, f" of {releases[0].label} ({low:.3f} to {high:.3f})"
                        )
                    )
            judged = [at for at in range(index) if id not in summaries[at] or summaries[at][id].verdict is not None]
            earlier = version_of(releases[judged[-1]]) if judged else since
            for change in case_changes:
                first_changes.setdefault(
                    (id, change.change), replace(change, after=None if earlier == since else earlier)
                )
    return list(first_changes.values())


def version_of(release: Release) -> str:
    return Version(release.environment.torch).public if release.environment.torch else release.label


def cuda_mismatch_notes(releases: Sequence[Release]) -> list[str]:
    """Returns a note if the releases are built for different CUDA versions, as cuBLAS and cuDNN then differ too."""
    if len({release.environment.cuda for release in releases}) < 2:
        return []
    builds = (
        f"{release.label} for {f'CUDA {cuda}' if (cuda := release.environment.cuda) else 'the CPU'}"
        for release in releases
    )
    return [
        f"The builds differ, so a change may come from that and not from torch's release: {', '.join(builds)}. "
        "To compare like with like, take them from one variant's index, or give interpreters."
    ]


def leaves_a_gap(earlier: str, later: str) -> bool:
    """Whether the version numbers leave room for a release between two that an index lists as neighbours.

    An index omits releases without a wheel for this Python, and keeps only the last weeks' nightlies.
    """
    old, new = Version(earlier), Version(later)
    if old.is_devrelease or new.is_devrelease:
        return not (old.is_devrelease and new.is_devrelease and old < new)
    following = [(old.major, old.minor, old.micro + 1), (old.major, old.minor + 1, 0), (old.major + 1, 0, 0)]
    return (new.major, new.minor, new.micro) not in following


def bisect(count: int, shows_it: Callable[[int], bool | None]) -> tuple[int, list[int]]:
    """Finds the first of `count` releases that shows a change, given that the first does not and the last does.

    `shows_it` returns None for a release that cannot be tried. Those that could be the first are returned too.
    """
    good, bad, untried = 0, count - 1, set[int]()
    while candidates := [index for index in range(good + 1, bad) if index not in untried]:
        middle = candidates[len(candidates) // 2]
        if (shown := shows_it(middle)) is None:
            untried.add(middle)
        else:
            good, bad = (good, middle) if shown else (middle, bad)
    return bad, list(range(good + 1, bad))


def with_gaps_marked(result: Result, to_accept: str = "") -> Result:
    """Adds the model checks, and findings for what was not compared, such as a case not timed on the first release."""
    first, *later = result.releases
    if not later:
        result = incomplete.marked(
            result, [incomplete.finding("There is one release, so nothing was compared.", "Name two or more.")]
        )
    by_id, model_outcomes = {}, {}
    for case in result.cases:
        summaries = [
            (release, CaseSummary.of(row)) for release in result.releases for row in release.cases if row.id == case.id
        ]
        right = [(release, summary) for release, summary in summaries if summary.is_right]
        model_outcomes[case.id] = model_checks.worst(
            model_checks.check_pair(summaries[0][1], new) for _, new in summaries[1:]
        )
        if len(right) < 2 or not any(summary.is_timed for _, summary in right):
            continue
        if right[0][0] is not first:
            remedy = f"Leave out the releases before {right[0][0].label}."
            by_id[case.id] = incomplete.incomparable(f"it does not work on {first.label}, the first release", remedy)
        elif untimed := [release.label for release, _ in right[1:] if case.id not in release.ratios]:
            why = f"it was not timed on {', '.join(untimed)} beside {first.label}"
            by_id[case.id] = incomplete.incomparable(why, "Free some memory, or use a smaller batch.")
    result = model_checks.marked(incomplete.marked(result, by_id=by_id), model_outcomes, to_accept)
    return replace(result, releases=(*result.releases[:-1], replace(result.releases[-1], cases=result.cases)))
