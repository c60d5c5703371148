"""Groups the cases that are compared with each other, and evaluates their rounds so far."""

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
    for evidence in cases[1:] if cases[0].case.is_eager else ():
        margins = (margin_percent, evidence.case.margin_percent, DEFAULT_MARGIN_PERCENT)
        margin = next(margin for margin in margins if margin is not None)
        comparisons.append(Comparison(evidence.key, cases[0].key, speed.limit_of(margin, evidence.case.min_speedup)))
    return Group({evidence.key: evidence for evidence in cases}, tuple(comparisons))


def across_releases(by_release: Sequence[Sequence[Evidence]], margin_percent: float | None) -> Group:
    """Groups one reference's cases across torch releases. The margin applies only against the first release."""
    groups = [against_eager(cases, None) for cases in by_release]
    cases = {key: case for group in groups for key, case in group.cases.items()}
    on_cpu = by_release[0][0].case.reference.device == "cpu"
    usual = DEFAULT_MARGIN_PERCENT if on_cpu else CUDA_RELEASE_MARGIN_PERCENT
    limit = speed.limit_of(usual if margin_percent is None else margin_percent)
    across = [Comparison(key, case.id, limit) for key, case in cases.items() if case.release and case.id in cases]
    return Group(cases, (*across, *(pair for group in groups for pair in group.comparisons)))


def so_far(group: Group, evidence: Evidence) -> Judgement:
    return judge_so_far(evidence, group.eager_of(evidence))


def is_right(group: Group, key: str) -> bool:
    return so_far(group, group.cases[key]).verdict is Verdict.OK


def unsettled(group: Group, speeds: Mapping[Comparison, Speed]) -> list[Comparison]:
    """Returns the comparisons between correct cases that more rounds may settle."""
    measured = {pair: speeds[pair] for pair in group.comparisons if pair in speeds}
    still_open = [pair for pair, result in measured.items() if not result.is_settled and not result.is_at_its_limit]
    return [pair for pair in still_open if is_right(group, pair.key) and is_right(group, pair.baseline)]


def speeds_of(groups: Sequence[Group]) -> dict[Comparison, Speed]:
    group_of = {pair: group for group in groups for pair in group.comparisons}
    ratios = {pair: speed.log_ratios(_ordinary_rounds(group), pair) for pair, group in group_of.items()}
    speeds = speed.decide_sequentially(ratios, max((group.first_look for group in groups), default=FIRST_LOOK))
    return {pair: replace(result, cause=_cause(group_of[pair], pair, result)) for pair, result in speeds.items()}


def _ordinary_rounds(group: Group) -> list[Round]:
    return [round_ for round_ in group.rounds if round_.confirms is None]


def _cause(group: Group, comparison: Comparison, measured: Speed) -> str | None:
    """Returns advice on a known overhead of the file, if that is large enough to explain why it is slow."""
    facts = group.cases[comparison.key].file_facts
    if not measured.slow or facts is None or facts.overhead is None:
        return None
    baseline_us = latency.latency_from_ratio_us(group, comparison.baseline, {}) or 0
    return facts.overhead.advice if facts.overhead.most_us >= baseline_us * math.expm1(measured.log_ratio) else None
