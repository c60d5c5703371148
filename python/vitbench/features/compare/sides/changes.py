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
    """`speeds` are each release's against the first. A change is dated by the first release that shows it."""
    seen = [{case.id: CaseSummary.of(case) for case in release.cases} for release in releases]
    found: dict[tuple[str, str], Change] = {}
    for index, (before, after) in enumerate(pairwise(seen), start=1):
        since = version_of(releases[index])
        for id in {**before, **after}:
            own = list(changes.between(id, before.get(id), after.get(id), since))
            for earlier_cases in (seen[0], before):
                own += model_checks.changes_in(id, model_checks.of_a_pair(earlier_cases.get(id), after.get(id)), since)
            if id in seen[0] and id in after:
                own += changes.costlier(id, seen[0][id], after[id], since)
                speed = speeds[index].get(id) if seen[0][id].is_right and after[id].is_right else None
                # Only a slowdown fails anything, so only that is worth confirming rounds.
                if speed and speed.interval and (speed.slow or speed.interval[1] < -speed.limit):
                    low, high = map(math.exp, speed.interval)
                    own.append(
                        changes.in_speed(
                            id, speed.log_ratio, since, f" of {releases[0].label} ({low:.3f} to {high:.3f})"
                        )
                    )
            judged = [at for at in range(index) if id not in seen[at] or seen[at][id].verdict is not None]
            earlier = version_of(releases[judged[-1]]) if judged else since
            for change in own:
                found.setdefault((id, change.change), replace(change, after=None if earlier == since else earlier))
    return list(found.values())


def version_of(release: Release) -> str:
    return Version(release.environment.torch).public if release.environment.torch else release.label


def unlike_builds(releases: Sequence[Release]) -> list[str]:
    """A note, where the releases are built for different versions of CUDA. Their cuBLAS and cuDNN then differ too."""
    if len({release.environment.cuda for release in releases}) < 2:
        return []
    builds = (
        f"{each.label} for {f'CUDA {cuda}' if (cuda := each.environment.cuda) else 'the CPU'}" for each in releases
    )
    return [
        f"The builds differ, so a change may come from that and not from torch's release: {', '.join(builds)}. "
        "To compare like with like, take them from one variant's index, or give interpreters."
    ]


def leaves_a_gap(earlier: str, later: str) -> bool:
    """Whether the numbers show a release between two that an index lists as neighbours.

    It lists none that lacks a wheel for this Python, and keeps only the last weeks' nightlies.
    """
    old, new = Version(earlier), Version(later)
    if old.is_devrelease or new.is_devrelease:
        return not (old.is_devrelease and new.is_devrelease and old < new)
    following = [(old.major, old.minor, old.micro + 1), (old.major, old.minor + 1, 0), (old.major + 1, 0, 0)]
    return (new.major, new.minor, new.micro) not in following


def bisect(count: int, shows_it: Callable[[int], bool | None]) -> tuple[int, list[int]]:
    """The first of `count` releases that shows it, where the first does not and the last does.

    `shows_it` gives None for one that cannot be tried. Those that may yet be the first are returned too.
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
    """Speeds are held against the first release only, so a case that was not timed there has none to compare."""
    first, *later = result.releases
    if not later:
        result = incomplete.marked(
            result, [incomplete.finding("There is one release, so nothing was compared.", "Name two or more.")]
        )
    by_id, of_the_models = {}, {}
    for case in result.cases:
        seen = [(each, CaseSummary.of(own)) for each in result.releases for own in each.cases if own.id == case.id]
        right = [(release, summary) for release, summary in seen if summary.is_right]
        of_the_models[case.id] = model_checks.worst(model_checks.of_a_pair(seen[0][1], new) for _, new in seen[1:])
        if len(right) < 2 or not any(summary.is_timed for _, summary in right):
            continue
        if right[0][0] is not first:
            remedy = f"Leave out the releases before {right[0][0].label}."
            by_id[case.id] = incomplete.incomparable(f"it does not work on {first.label}, the first release", remedy)
        elif apart := [release.label for release, _ in right[1:] if case.id not in release.ratios]:
            why = f"it was not timed on {', '.join(apart)} beside {first.label}"
            by_id[case.id] = incomplete.incomparable(why, "Free some memory, or use a smaller batch.")
    result = model_checks.marked(incomplete.marked(result, by_id=by_id), of_the_models, to_accept)
    return replace(result, releases=(*result.releases[:-1], replace(result.releases[-1], cases=result.cases)))
