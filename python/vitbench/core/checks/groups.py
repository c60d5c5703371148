"""Which cases are held against each other, and what their rounds say so far."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vitbench.core.checks.verdicts import Judgement, judge_so_far
from vitbench.core.speed import latency
from vitbench.core.speed import ratios as speed
from vitbench.core.speed.ratios import Speed
from vitbench.records.evidence import FIRST_LOOK, Evidence, Group
from vitbench.records.launch import Comparison, Round
from vitbench.records.limits import CUDA_RELEASE_MARGIN_PERCENT, DEFAULT_MARGIN_PERCENT
from vitbench.records.words import Verdict


def against_eager(cases: Sequence[Evidence], margin_percent: float | None) -> Group:
    """Groups the cases of one reference, which come with eager first. Saved pairs have no eager."""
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


def so_far(group: Group, evidence: Evidence) -> Judgement:
    return judge_so_far(evidence, group.eager_of(evidence))


def is_right(group: Group, key: str) -> bool:
    return so_far(group, group.cases[key]).verdict is Verdict.OK


def unsettled(group: Group, speeds: Mapping[Comparison, Speed]) -> list[Comparison]:
    """Those that more rounds may settle."""
    measured = {each: speeds[each] for each in group.comparisons if each in speeds}
    still_open = [each for each, own in measured.items() if not own.is_settled and not own.is_at_its_limit]
    return [each for each in still_open if is_right(group, each.key) and is_right(group, each.baseline)]


def speeds_of(groups: Sequence[Group]) -> dict[Comparison, Speed]:
    group_of = {each: group for group in groups for each in group.comparisons}
    ratios = {each: speed.log_ratios(_ordinary_rounds(group), each) for each, group in group_of.items()}
    speeds = speed.decide_sequentially(ratios, max((group.first_look for group in groups), default=FIRST_LOOK))
    return {each: replace(own, cause=_cause(group_of[each], each, own)) for each, own in speeds.items()}


def _ordinary_rounds(group: Group) -> list[Round]:
    return [taken for taken in group.rounds if taken.confirms is None]


def _cause(group: Group, comparison: Comparison, measured: Speed) -> str | None:
    """A cost that the file is known to have, where that is large enough to be the cause."""
    facts = group.cases[comparison.key].file_facts
    if not measured.slow or facts is None or facts.overhead is None:
        return None
    baseline_us = latency.paced_us(group, comparison.baseline, {}) or 0
    return facts.overhead.advice if facts.overhead.most_us >= baseline_us * math.expm1(measured.log_ratio) else None
