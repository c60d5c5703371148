"""`vitbench releases --bisect`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from vitbench.features.compare.releases.command import ExportedRelease, ReleaseComparer
from vitbench.features.compare.releases.environments import Environments, Torch
from vitbench.features.compare.releases.indexes import Channel
from vitbench.features.compare.sides import changes as judge
from vitbench.records.errors import UsageError
from vitbench.records.finding import Kind
from vitbench.records.gate import Exit, Gate, first_that_applies
from vitbench.records.result import CaseResult, Change, Result, Shift

Sought = Collection[tuple[str, str]]
"""The changes to search for, as pairs of a case id and a kind of change."""


@dataclass(frozen=True)
class _Search:
    comparer: ReleaseComparer
    good: ExportedRelease
    torches: Sequence[Torch]
    sought: Sought
    tried: dict[int, Result]
    """The result of comparing each torch with the good release, by its index in `torches`."""
    notes: list[str] = field(default_factory=list)

    def shows_it(self, index: int) -> bool | None:
        """Whether the torch at `index` shows a sought change, or None if it cannot be run or judged."""
        torch, timed = self.torches[index], any(change == Shift.SLOWER for _, change in self.sought)
        try:
            with self.comparer.exported([torch]) as (middle,):
                result = self.tried[index] = self.comparer.compare([self.good, middle], timed=timed)
        except UsageError as error:
            self.notes.append(f"Stepped over {torch}: {str(error).splitlines()[0]}")
            return None
        shown = any((change.id, change.change) in self.sought for change in result.changes or ())
        if not shown and any(_is_undecided(case, self.sought) for case in result.cases):
            self.notes.append(f"Stepped over {torch}: some of its cases could not be judged, or settled.")
            return None
        self.notes.append(f"{torch} {'shows' if shown else 'does not show'} the change.")
        return shown


def bisect_releases(comparer: ReleaseComparer, torches: Sequence[Torch], gate: Gate) -> Result:
    """Finds the first torch that shows a regression: among those given, or among all between them if two are given."""
    with comparer.exported([torches[0], torches[-1]]) as (good, bad):
        end_to_end = comparer.compare([good, bad])
        bad.side.toolchain.workers.close()
        worse = [change for change in end_to_end.changes or () if gate.of_change(change) is not Exit.OK]
        gravest = first_that_applies(map(gate.of_change, worse))
        sought = {(change.id, change.change) for change in worse if gate.of_change(change) is gravest}
        if not sought:
            note = (
                f"No change for the worse was seen from {torches[0]} to {torches[-1]}, so there is nothing to bisect."
            )
            return replace(end_to_end, notes=(*end_to_end.notes, note))
        torches, is_listed, notes = _candidates(comparer.environments, torches, end_to_end)
        search = _Search(comparer, good, torches, sought, {len(torches) - 1: end_to_end}, notes)
        first, untried = judge.bisect(len(torches), search.shows_it)

    first_bad, last_good = search.tried[first], first - len(untried) - 1
    after = judge.version_of(search.tried[last_good].releases[1] if last_good else end_to_end.releases[0])
    since = judge.version_of(first_bad.releases[1])
    # An interpreter may differ from the others in any package, and its nightly may be older than any that is listed.
    is_alike = all(torches[index].channel is not Channel.LOCAL for index in (last_good, first))
    is_certain = is_listed and is_alike and not untried and not judge.leaves_a_gap(after, since)
    changes = _dated_changes(worse, first_bad, sought, None if is_certain or after == since else after)
    if changes.keys() - {(change.id, change.change) for change in first_bad.changes or ()}:
        notes.append(f"Changes that are dated {torches[-1]} were seen there, and may have come earlier.")
    notes.append(_conclusion(torches[last_good : first + 1], since, is_certain))
    return replace(
        first_bad,
        changes=tuple(changes.values()),
        notes=tuple(dict.fromkeys([*end_to_end.notes, *first_bad.notes, *notes])),
    )


def _candidates(
    environments: Environments, torches: Sequence[Torch], end_to_end: Result
) -> tuple[Sequence[Torch], bool, list[str]]:
    """Returns the torches to search, whether the indexes listed them, and notes. Interpreters alone need no network."""
    if len(torches) > 2 or all(torch.channel is Channel.LOCAL for torch in torches):
        return torches, False, []
    ends = [
        Torch(Channel.STABLE, judge.version_of(release)) if torch.channel is Channel.LOCAL else torch
        for torch, release in zip(torches, end_to_end.releases, strict=True)
    ]
    try:
        return [torches[0], *environments.between(*ends), torches[1]], True, []
    except UsageError as error:
        return torches, False, [str(error)]


def _dated_changes(
    worse: Sequence[Change], first_bad: Result, sought: Sought, after: str | None
) -> Mapping[tuple[str, str], Change]:
    """Merges the changes. Only the sought ones get the bisected date; the others just came after the good release."""
    by_key = {(change.id, change.change): change for change in worse}
    for change in first_bad.changes or ():
        by_key[change.id, change.change] = (
            replace(change, after=after) if (change.id, change.change) in sought else change
        )
    return by_key


def _conclusion(span: Sequence[Torch], version: str, is_certain: bool) -> str:
    """Words the outcome. `span` holds the last good torch, any that were skipped, and the first bad one."""
    good, *untried, first = span
    doubt = f", unless it is {' or '.join(map(str, untried))}" if untried else ""
    if first.channel is Channel.LOCAL:
        return (
            f"Of those tried, the first that shows the change is the interpreter {first}{doubt}. The cause may be its "
            f"torch {version}, a release between that and {good}, or any other package in it."
        )
    if is_certain:
        return f"The first release that shows the change is {first}."
    return (
        f"Of those tried, the first release that shows the change is {first}{doubt}. "
        f"{good} does not show it, and no release between the two was judged."
    )


def _is_undecided(case: CaseResult, sought: Sought) -> bool:
    unsettled = any(finding.kind == Kind.INCONCLUSIVE for finding in case.findings)
    is_incomplete = any(finding.kind == Kind.INCOMPLETE for finding in case.findings)
    return case.verdict is None or is_incomplete or (unsettled and (case.id, Shift.SLOWER) in sought)
