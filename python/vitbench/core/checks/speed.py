"""Decides a case's speed from all its comparisons: against eager, against an exact twin, and against the first side."""

import functools
from collections.abc import Mapping
from dataclasses import replace

from vitbench.core.checks.groups import is_right
from vitbench.core.findings.decision import Decision
from vitbench.core.speed import compiles
from vitbench.core.speed import findings as speed_findings
from vitbench.core.speed.ratios import Speed
from vitbench.records.evidence import Evidence, Group
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Comparison
from vitbench.records.words import Verdict

_USE_THE_TWIN = "It gives up accuracy for nothing, so use the exact file. `vitbench explain` shows where it loses time."


def decide_speed(
    group: Group, evidence: Evidence, speeds: Mapping[Comparison, Speed], slower: Finding | None
) -> Decision | None:
    """`slower` is the finding of a case that is slower than in earlier results."""
    if not group.rounds:
        return None
    comparisons = [pair for pair in group.comparisons if pair.key == evidence.key]
    if slower is None and not comparisons and group.eager_of(evidence) is None:
        return Decision(Verdict.OK, does_not_apply="saved pairs have no eager to time it against")
    faults = [*filter(None, [slower, compiles.at_each_shape(evidence.launches, evidence.answers)])]
    findings = [finding for pair in comparisons for finding in _findings(group, evidence, pair, speeds.get(pair))]
    if comparisons and not evidence.case.is_eager:
        findings = [*speed_findings.about_grouping(group.rounds), *findings]
    if faults or any(finding.kind == Kind.SLOWER for finding in findings):
        return Decision(Verdict.SLOW, [*faults, *findings])
    if evidence.is_outpaced and any(finding.waiver for finding in findings):
        findings = [replace(finding, waiver="") for finding in findings]
        return Decision(Verdict.OK, findings, does_not_apply="another case is faster, so it was timed only briefly")
    return Decision(Verdict.OK, findings)


def _findings(group: Group, evidence: Evidence, pair: Comparison, measured: Speed | None) -> list[Finding]:
    baseline, about = (
        group.cases[pair.baseline],
        functools.partial(speed_findings.about_comparison, pair, measured, group.rounds),
    )
    if baseline is group.eager_of(evidence):
        return about("eager", "the margin" if evidence.case.min_speedup is None else "min_speedup")
    if not is_right(group, baseline.key):
        return []
    if baseline.release != evidence.release:
        # Being slower than on the first side is a change between the two, and not this case's verdict.
        return [] if measured and measured.slow else about("the first side")
    findings = about(baseline.artifact or baseline.id)
    return [replace(finding, remedy=_USE_THE_TWIN) if finding.kind == Kind.SLOWER else finding for finding in findings]
