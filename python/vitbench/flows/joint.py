"""One reference under several releases, as one group whose launches all take turns."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vitbench.flows.group import Group
from vitbench.judge import releases, speed
from vitbench.judge.speed import Comparison, Speed
from vitbench.records.case import DEFAULT_MARGIN_PERCENT
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Round
from vitbench.records.result import CaseResult

CUDA_MARGIN_PERCENT = 2.0


@dataclass(frozen=True)
class Joint:
    members: Mapping[int, Group]
    """By the release's place on the command line."""
    against_first: Mapping[tuple[int, str], Comparison]
    group: Group

    @classmethod
    def of(cls, members: Mapping[int, Group], margin_percent: float | None) -> "Joint":
        entrants, eager_of, against_first = {}, {}, {}
        for index, member in members.items():
            for id, entrant in member.entrants.items():
                entrants[_key(index, id)], eager_of[_key(index, id)] = entrant, _key(index, member.eager_of[id])
                if index and _key(0, id) in entrants:
                    on_cpu = entrant.evidence.case.reference.device == "cpu"
                    usual = DEFAULT_MARGIN_PERCENT if on_cpu else CUDA_MARGIN_PERCENT
                    limit = speed.limit_of(usual if margin_percent is None else margin_percent)
                    against_first[index, id] = Comparison(_key(index, id), _key(0, id), limit)
        against_eager = [_keyed(index, each) for index, member in members.items() for each in member.comparisons]
        return cls(members, against_first, Group(entrants, eager_of, [*against_first.values(), *against_eager]))

    def speeds_against_first(self, index: int, speeds: Mapping[Comparison, Speed]) -> dict[str, Speed]:
        return {id: speeds[each] for (own, id), each in self.against_first.items() if own == index and each in speeds}

    def rows(self, index: int, speeds: Mapping[Comparison, Speed]) -> Iterator[CaseResult]:
        """One release's, as if it had been run alone."""
        member, across = self.members[index], self.speeds_against_first(index, speeds)
        alone = dataclasses.replace(member, rounds=[self._part(index, played) for played in self.group.rounds])
        for row in alone.rows(
            {each: speeds[key] for each in member.comparisons if (key := _keyed(index, each)) in speeds}
        ):
            if (found := across.get(row.id)) is not None and not found.slow and not found.cleared:
                row = dataclasses.replace(row, findings=(*row.findings, _unsettled(found)))
            yield row

    def _part(self, index: int, played: Round) -> Round:
        ids = {_key(index, id): id for id in self.members[index].entrants}
        own = ({ids[key]: launch for key, launch in seated.items() if key in ids} for seated in played.groups)
        return dataclasses.replace(played, groups=tuple(own))


def _key(index: int, id: str) -> str:
    return f"{index} {id}"


def _keyed(index: int, comparison: Comparison) -> Comparison:
    return Comparison(_key(index, comparison.key), _key(index, comparison.baseline), comparison.limit)


def _unsettled(found: Speed) -> Finding:
    ratio = releases.ratio_of(found)
    taken = f"{ratio.value:.3f}× the first release's time{ratio.interval_text}"
    message = f"It takes {taken}, which does not settle if it is slower."
    return Finding(Kind.INCONCLUSIVE, message, "Give more --rounds, or use a quieter machine.")
