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
"""Changes, by their case's id and their kind."""


@dataclass(frozen=True)
class _Search:
    comparer: ReleaseComparer
    good: ExportedRelease
    torches: Sequence[Torch]
    sought: Sought
    tried: dict[int, Result]
    """Each against the good release, by its place in `torches`."""
    notes: list[str] = field(default_factory=list)

    def shows_it(self, index: int) -> bool | None:
        torch, timed = self.torches[index], any(change == Shift.SLOWER for _, change in self.sought)
        try:
            with self.comparer.exported([torch]) as (middle,):
                result = self.tried[index] = self.comparer.compare([self.good, middle], timed=timed)
        except UsageError as error:
            self.notes.append(f"Stepped over {torch}: {str(error).splitlines()[0]}")
            return None
        shown = any((each.id, each.change) in self.sought for each in result.changes or ())
        if not shown and any(_is_open(case, self.sought) for case in result.cases):
            self.notes.append(f"Stepped over {torch}: some of its cases could not be judged, or settled.")
            return None
        self.notes.append(f"{torch} {'shows' if shown else 'does not show'} the change.")
        return shown


def bisect_releases(comparer: ReleaseComparer, torches: Sequence[Torch], gate: Gate) -> Result:
    """Among those given, or where two are given, among all that lie between them."""
    with comparer.exported([torches[0], torches[-1]]) as (good, bad):
        whole = comparer.compare([good, bad])
        bad.side.toolchain.workers.close()
        worse = [each for each in whole.changes or () if gate.of_change(each) is not Exit.OK]
        gravest = first_that_applies(map(gate.of_change, worse))
        sought = {(each.id, each.change) for each in worse if gate.of_change(each) is gravest}
        if not sought:
            note = (
                f"No change for the worse was seen from {torches[0]} to {torches[-1]}, so there is nothing to bisect."
            )
            return replace(whole, notes=(*whole.notes, note))
        torches, is_listed, notes = _candidates(comparer.environments, torches, whole)
        search = _Search(comparer, good, torches, sought, {len(torches) - 1: whole}, notes)
        first, untried = judge.bisect(len(torches), search.shows_it)

    shown, last_good = search.tried[first], first - len(untried) - 1
    after = judge.version_of(search.tried[last_good].releases[1] if last_good else whole.releases[0])
    since = judge.version_of(shown.releases[1])
    # An interpreter may differ from the others in any package, and its nightly may be older than any that is listed.
    is_alike = all(torches[index].channel is not Channel.LOCAL for index in (last_good, first))
    is_certain = is_listed and is_alike and not untried and not judge.leaves_a_gap(after, since)
    changes = _dated(worse, shown, sought, None if is_certain or after == since else after)
    if changes.keys() - {(each.id, each.change) for each in shown.changes or ()}:
        notes.append(f"Changes that are dated {torches[-1]} were seen there, and may have come earlier.")
    notes.append(_conclusion(torches[last_good : first + 1], since, is_certain))
    return replace(
        shown, changes=tuple(changes.values()), notes=tuple(dict.fromkeys([*whole.notes, *shown.notes, *notes]))
    )


def _candidates(
    environments: Environments, given: Sequence[Torch], whole: Result
) -> tuple[Sequence[Torch], bool, list[str]]:
    """Those to search, whether they are all that the indexes list, and any note. Interpreters alone need no network."""
    if len(given) > 2 or all(torch.channel is Channel.LOCAL for torch in given):
        return given, False, []
    ends = [
        Torch(Channel.STABLE, judge.version_of(release)) if torch.channel is Channel.LOCAL else torch
        for torch, release in zip(given, whole.releases, strict=True)
    ]
    try:
        return [given[0], *environments.between(*ends), given[1]], True, []
    except UsageError as error:
        return given, False, [str(error)]


def _dated(
    worse: Sequence[Change], shown: Result, sought: Sought, after: str | None
) -> Mapping[tuple[str, str], Change]:
    """The search says where the sought changes came. Of the others it knows only that the good release lacks them."""
    found = {(each.id, each.change): each for each in worse}
    for each in shown.changes or ():
        found[each.id, each.change] = replace(each, after=after) if (each.id, each.change) in sought else each
    return found


def _conclusion(span: Sequence[Torch], version: str, is_certain: bool) -> str:
    """`span` runs from the last that does not show the change, over those that were stepped over, to one that does."""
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


def _is_open(case: CaseResult, sought: Sought) -> bool:
    unsettled = any(finding.kind == Kind.INCONCLUSIVE for finding in case.findings)
    is_incomplete = any(finding.kind == Kind.INCOMPLETE for finding in case.findings)
    return case.verdict is None or is_incomplete or (unsettled and (case.id, Shift.SLOWER) in sought)
