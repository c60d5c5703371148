"""Groups the cases that are compared with each other, and evaluates their rounds so far."""

import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from vitbench.core.checks.verdicts import Judgement, judge_so_far
from vitbench.core.parity.standard import why_lossy
from vitbench.core.speed import latency
from vitbench.core.speed import ratios as speed
from vitbench.core.speed.ratios import Speed
from vitbench.formats import FORMATS
from vitbench.records.evidence import FIRST_LOOK, Evidence, Group
from vitbench.records.launch import Comparison, OtherShape, Round
from vitbench.records.limits import CUDA_RELEASE_MARGIN_PERCENT, DEFAULT_MARGIN_PERCENT
from vitbench.records.manifest import PROBES_FILE
from vitbench.records.target import EAGER
from vitbench.records.words import RIGHT_VERDICTS, Verdict


def against_eager(cases: Sequence[Evidence], margin_percent: float | None, *, with_twins: bool = True) -> Group:
    """Groups the cases of one reference, which come with eager first. Saved pairs have no eager.

    With `with_twins`, a lossy file is also timed against each exact file of its format.
    """
    comparisons, twins = [], []
    files = [evidence for evidence in cases if not evidence.case.is_eager]
    for evidence in files:
        margins = (margin_percent, evidence.case.margin_percent, DEFAULT_MARGIN_PERCENT)
        margin = next(margin for margin in margins if margin is not None)
        if cases[0].case.is_eager:
            comparisons += _at_shapes(evidence, cases[0], evidence.largest_shapes, margin, evidence.case.min_speedup)
        exact = (other for other in files if other.file_format == evidence.file_format and not why_lossy(other))
        for twin in exact if with_twins and why_lossy(evidence) else ():
            twins += _at_shapes(evidence, twin, evidence.largest_among(twin.other_shapes), margin)
    return Group({evidence.key: evidence for evidence in cases}, (*comparisons, *twins))


def across_releases(
    by_release: Sequence[Sequence[Evidence]], margin_percent: float | None, *, must_beat_eager: bool = False
) -> Group:
    """Groups one reference's cases across torch releases. The margin applies only against the first release.

    Being slower than eager fails nothing here, and so neither does doubt about that, unless the later releases
    `must_beat_eager`.
    """
    groups = [against_eager(cases, None) for cases in by_release]
    cases = {key: case for group in groups for key, case in group.cases.items()}
    on_cpu = by_release[0][0].case.reference.device == "cpu"
    usual = DEFAULT_MARGIN_PERCENT if on_cpu else CUDA_RELEASE_MARGIN_PERCENT
    margin, across = usual if margin_percent is None else margin_percent, []
    for case in (case for case in cases.values() if case.release and case.id in cases):
        shared = [shape for shape in case.largest_shapes if shape in cases[case.id].largest_shapes]
        across += _at_shapes(case, cases[case.id], shared, margin)
    within = (
        pair if must_beat_eager and cases[pair.key].release else replace(pair, tolerated=math.inf)
        for group in groups
        for pair in group.comparisons
    )
    return Group(cases, (*across, *within))


def _at_shapes(
    evidence: Evidence, baseline: Evidence, shapes: Iterable[str], margin: float, min_speedup: float | None = None
) -> list[Comparison]:
    """Returns the comparisons with `baseline` at the timed shape and at these other shapes."""
    limits = speed.limit_of(margin, min_speedup), speed.tolerated_of(margin, min_speedup)
    return [Comparison(evidence.key, baseline.key, *limits, shape) for shape in (None, *shapes)]


def shapes_to_time(
    group: Group, keys: Collection[str], least_rounds: int, suspects: Sequence[Comparison] | None = None
) -> dict[str, list[OtherShape]]:
    """Returns the other shapes at which these cases are still to be timed. Eager borrows each file's probe.

    In a round that times `suspects` again, these are the suspects' shapes and no others.
    """
    speeds, suspected = speeds_of([group]), {(pair.key, pair.shape) for pair in suspects or ()}
    shapes: dict[str, dict[str, OtherShape]] = {}
    for pair in group.comparisons:
        case, measured = group.cases[pair.key], speeds.get(pair)
        if pair.shape is None or case.loadable is None or not {pair.key, pair.baseline} <= {*keys}:
            continue
        is_open = measured is None or measured.rounds < least_rounds or not _needs_no_more_rounds(pair, measured)
        is_wanted = (pair.key, pair.shape) in suspected if suspects else is_open
        if not is_wanted or so_far(group, case).verdict is Verdict.BROKEN:
            continue
        file = os.path.join(case.loadable.model.folder, PROBES_FILE)
        for key in (pair.key, pair.baseline):
            evidence = group.cases[key]
            is_warm = not evidence.launches and not evidence.case.is_eager  # A first launch checks every shape.
            is_jit = evidence.file_format != EAGER and not is_warm
            calls = max(1, FORMATS[evidence.file_format].calls_at_a_shape - 1) if is_jit else 1
            shapes.setdefault(key, {}).setdefault(
                pair.shape, OtherShape(pair.shape, file, case.other_shapes[pair.shape], calls)
            )
    return {key: list(by_label.values()) for key, by_label in shapes.items()}


def _needs_no_more_rounds(pair: Comparison, measured: Speed) -> bool:
    return measured.is_settled or measured.is_at_its_limit or (pair.shape is not None and measured.looks_right)


def so_far(group: Group, evidence: Evidence) -> Judgement:
    return judge_so_far(evidence, group.eager_of(evidence))


def is_right(group: Group, key: str) -> bool:
    return so_far(group, group.cases[key]).verdict in RIGHT_VERDICTS


def unsettled(group: Group, speeds: Mapping[Comparison, Speed]) -> list[Comparison]:
    """Returns the comparisons between correct cases that more rounds may settle."""
    measured = {pair: speeds[pair] for pair in group.comparisons if pair in speeds}
    still_open = [pair for pair, result in measured.items() if not _needs_no_more_rounds(pair, result)]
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
    if not measured.slow or comparison.shape or facts is None or facts.overhead is None:
        return None
    baseline_us = latency.latency_from_ratio_us(group, comparison.baseline, {}) or 0
    return facts.overhead.advice if facts.overhead.most_us >= baseline_us * math.expm1(measured.log_ratio) else None
