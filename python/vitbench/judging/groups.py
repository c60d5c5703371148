"""Which cases are held against each other, and what their rounds say so far."""

from collections.abc import Mapping, Sequence

from vitbench.judging import speed
from vitbench.judging.speed import Speed
from vitbench.judging.verdicts import correctness_of
from vitbench.records.case import DEFAULT_MARGIN_PERCENT
from vitbench.records.evidence import Evidence, Group
from vitbench.records.launch import Comparison
from vitbench.records.words import Verdict

CUDA_RELEASE_MARGIN_PERCENT = 2.0


def against_eager(cases: Sequence[Evidence], margin_percent: float | None) -> Group:
    """Of one reference, with eager first. Saved pairs have none."""
    comparisons = []
    for each in cases[1:] if cases[0].case.is_eager else ():
        margins = (margin_percent, each.case.margin_percent, DEFAULT_MARGIN_PERCENT)
        margin = next(margin for margin in margins if margin is not None)
        comparisons.append(Comparison(each.key, cases[0].key, speed.limit_of(margin, each.case.min_speedup)))
    return Group({each.key: each for each in cases}, tuple(comparisons))


def across_releases(by_release: Sequence[Sequence[Evidence]], margin_percent: float | None) -> Group:
    """One reference under several releases. The margin is that against the first, and leaves eager's alone."""
    own = [against_eager(cases, None) for cases in by_release]
    cases = {key: each for group in own for key, each in group.cases.items()}
    on_cpu = by_release[0][0].case.reference.device == "cpu"
    usual = DEFAULT_MARGIN_PERCENT if on_cpu else CUDA_RELEASE_MARGIN_PERCENT
    limit = speed.limit_of(usual if margin_percent is None else margin_percent)
    across = [Comparison(key, each.id, limit) for key, each in cases.items() if each.release and each.id in cases]
    return Group(cases, (*across, *(each for group in own for each in group.comparisons)))


def is_right(group: Group, key: str) -> bool:
    return correctness_of(group.cases[key], group.eager_of(group.cases[key])).verdict is Verdict.OK


def suspects(group: Group) -> tuple[Comparison, ...]:
    beyond = [each for each in group.comparisons if speed.is_suspect(_screening(group, each), each.limit)]
    return tuple(each for each in beyond if is_right(group, each.key) and is_right(group, each.baseline))


def unsettled(group: Group, speeds: Mapping[Comparison, Speed]) -> list[Comparison]:
    """Those that more rounds may settle."""
    still_open = [each for each in group.comparisons if each in speeds and not speeds[each].is_settled]
    return [each for each in still_open if is_right(group, each.key) and is_right(group, each.baseline)]


def speeds_of(groups: Sequence[Group]) -> dict[Comparison, Speed]:
    pairs = [(group, each) for group in groups for each in group.comparisons]
    screening = {each: _screening(group, each) for group, each in pairs}
    if first_look := next((group.first_look for group in groups if group.first_look), None):
        return speed.decide_sequentially(screening, first_look)
    confirming = {each: [taken for taken in group.rounds if each in (taken.confirms or ())] for group, each in pairs}
    return speed.decide(screening, {each: speed.log_ratios(rounds, each) for each, rounds in confirming.items()})


def _screening(group: Group, comparison: Comparison) -> list[float]:
    return speed.log_ratios((taken for taken in group.rounds if taken.confirms is None), comparison)
