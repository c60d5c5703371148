"""`vitbench releases --bisect`."""

import dataclasses
from collections.abc import Collection, Sequence

from vitbench.commands.releases import ReleaseComparer
from vitbench.records.errors import UsageError
from vitbench.records.finding import Kind
from vitbench.records.gate import Exit, Gate, first_that_applies
from vitbench.records.result import CaseResult, Result, Shift
from vitbench.system.environments import Torch
from vitbench.trends import releases as judge


def bisect_releases(comparer: ReleaseComparer, torches: Sequence[Torch], gate: Gate) -> Result:
    """Among those given, or where two are given, among all that lie between them."""
    if len(torches) == 2:
        torches = [torches[0], *comparer.environments.between(*torches), torches[1]]
    with comparer.exported([torches[0], torches[-1]]) as (good, bad):
        whole = comparer.compare([good, bad])
        bad.toolchain.workers.close()
        worse = [each for each in whole.changes or () if gate.of_change(each) is not Exit.OK]
        gravest = first_that_applies(map(gate.of_change, worse))
        sought = {(each.id, each.change) for each in worse if gate.of_change(each) is gravest}
        if not sought:
            return dataclasses.replace(
                whole, notes=(f"Nothing got worse from {torches[0]} to {torches[-1]}, so there is nothing to bisect.",)
            )
        timed = any(change == Shift.SLOWER for _, change in sought)
        tried, notes = {len(torches) - 1: whole}, []

        def shows_it(index: int) -> bool | None:
            try:
                with comparer.exported([torches[index]]) as (middle,):
                    tried[index] = comparer.compare([good, middle], timed=timed)
            except UsageError as error:
                notes.append(f"Stepped over {torches[index]}: {str(error).splitlines()[0]}")
                return None
            shown = any((each.id, each.change) in sought for each in tried[index].changes or ())
            if not shown and any(_is_open(case, sought) for case in tried[index].cases):
                notes.append(f"Stepped over {torches[index]}: some of its cases could not be judged, or settled.")
                return None
            notes.append(f"{torches[index]} {'shows' if shown else 'does not show'} the change.")
            return shown

        first, untried = judge.bisect(len(torches), shows_it)
    doubt = f", unless it is {' or '.join(str(torches[index]) for index in untried)}" if untried else ""
    found = {(each.id, each.change): each for each in [*worse, *(tried[first].changes or ())]}
    if any(each is found[each.id, each.change] for each in worse) and tried[first] is not whole:
        notes.append(f"Changes that are dated {torches[-1]} were seen there, and may have come earlier.")
    notes.append(f"The first release that shows the change is {torches[first]}{doubt}.")
    return dataclasses.replace(tried[first], changes=tuple(found.values()), notes=tuple(notes))


def _is_open(case: CaseResult, sought: Collection[tuple[str, str]]) -> bool:
    unsettled = any(finding.kind == Kind.INCONCLUSIVE for finding in case.findings)
    return case.verdict is None or (unsettled and (case.id, Shift.SLOWER) in sought)
