"""Lists and decides a case's speed limits: against eager, against an exact twin, and against the first side."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

from vitbench.core.checks.groups import is_right
from vitbench.core.findings.decision import Decision
from vitbench.core.speed import compiles
from vitbench.core.speed import findings as speed_findings
from vitbench.core.speed.ratios import Speed
from vitbench.formats import FORMATS
from vitbench.records.answers import ProbeInfo
from vitbench.records.checklist import CheckItem, Topic
from vitbench.records.evidence import Evidence, Group
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.records.launch import Comparison
from vitbench.records.words import Verdict

_USE_THE_TWIN = "It gives up accuracy for nothing, so use the exact file. `vitbench explain` shows where it loses time."
_AT_THE_TIMED_SHAPE, _AT_NEW_SHAPES = CheckItem(Topic.SPEED), CheckItem(Topic.SPEED, "at new shapes")


def speed_items(group: Group, evidence: Evidence) -> list[CheckItem]:
    """Returns an item for each of the case's speed limits."""
    recompiling = [_AT_NEW_SHAPES] if FORMATS[evidence.file_format].compiles_in_launch else []
    return [_AT_THE_TIMED_SHAPE, *_comparisons(group, evidence), *recompiling, *_untimed(group, evidence)]


def decide_speeds(
    group: Group, evidence: Evidence, speeds: Mapping[Comparison, Speed], slower: Finding | None
) -> dict[CheckItem, Decision]:
    """Decides each of those items. `slower` is the finding of a case that is slower than in earlier results."""
    if not group.rounds:
        return {}
    findings = {
        item: _findings(group, evidence, pair, speeds.get(pair)) for item, pair in _comparisons(group, evidence).items()
    }
    grouping = speed_findings.about_grouping(group.rounds) if findings and not evidence.case.is_eager else []
    findings[_AT_THE_TIMED_SHAPE] = [*filter(None, [slower]), *grouping, *findings.get(_AT_THE_TIMED_SHAPE, ())]
    findings[_AT_NEW_SHAPES] = [*filter(None, [compiles.at_each_shape(evidence.launches, evidence.answers)])]
    for item, reason in _untimed(group, evidence).items():
        message = f"Its speed {item.subject} was not measured, because {reason}."
        findings[item] = [not_checked(Kind.INCONCLUSIVE, "", message, "Narrow --dynamic to the shapes that are timed.")]
    decisions = {item: _decision(evidence, item_findings) for item, item_findings in findings.items()}
    if slower is None and group.eager_of(evidence) is None:
        reason = "saved pairs have no eager to time it against"
        decisions[_AT_THE_TIMED_SHAPE] = Decision(Verdict.OK, does_not_apply=reason)
    return decisions


def _comparisons(group: Group, evidence: Evidence) -> dict[CheckItem, Comparison]:
    def subject(pair: Comparison) -> str:
        baseline = group.cases[pair.baseline]
        against = "" if baseline is group.eager_of(evidence) else f"against {_name(baseline, evidence)}"
        return f"{against} at {pair.shape}".strip() if pair.shape else against

    return {CheckItem(Topic.SPEED, subject(pair)): pair for pair in group.comparisons if pair.key == evidence.key}


def _untimed(group: Group, evidence: Evidence) -> dict[CheckItem, str]:
    """Returns a file's limits at its largest shapes that vitbench cannot measure, with the reasons."""
    if evidence.case.is_eager or group.eager_of(evidence) is None:
        return {}
    has_other_shapes = any(not probe.timed_shape for probe in evidence.answers.probes)
    if evidence.facts and evidence.facts.stateful and has_other_shapes:
        return {CheckItem(Topic.SPEED, "at other shapes"): "a model with state is timed at one shape only"}
    first_side = group.cases.get(evidence.id) if evidence.release else None
    untimed = {
        CheckItem(Topic.SPEED, f"against the first side at {shape}"): "the first side has another largest shape"
        for shape in evidence.largest_shapes
        if first_side and first_side.loadable and shape not in first_side.largest_shapes
    }
    baselines = (group.cases[pair.baseline] for pair in _comparisons(group, evidence).values() if pair.shape is None)
    files = (other for other in baselines if other.loadable and not other.case.is_eager)
    for twin in (other for other in files if other.release == evidence.release):
        name = _name(twin, evidence)
        for shape, index in evidence.largest_shapes.items():
            if shape not in twin.other_shapes and _reaches(twin, evidence.answers.probes[index]):
                untimed[CheckItem(Topic.SPEED, f"against {name} at {shape}")] = f"{name} was not tried at that shape"
    return untimed


def _reaches(evidence: Evidence, large: ProbeInfo) -> bool:
    """Whether the case was tried on a batch and on an image that are at least as large as those of that probe."""
    shapes = [probe.shape for probe in evidence.answers.probes]
    has_the_batch = any(batch >= large.shape[0] for batch, _ in shapes)
    return has_the_batch and any(math.prod(size) >= math.prod(large.shape[1]) for _, size in shapes)


def _decision(evidence: Evidence, findings: list[Finding]) -> Decision:
    if any(finding.kind in (Kind.SLOWER, Kind.RECOMPILES) for finding in findings):
        return Decision(Verdict.SLOW, findings)
    if evidence.is_outpaced and any(finding.waiver for finding in findings):
        findings = [replace(finding, waiver="") for finding in findings]
        return Decision(Verdict.OK, findings, does_not_apply="another case is faster, so it was timed only briefly")
    return Decision(Verdict.OK, findings)


def _name(baseline: Evidence, evidence: Evidence) -> str:
    return "the first side" if baseline.release != evidence.release else baseline.artifact or baseline.id


def _findings(group: Group, evidence: Evidence, pair: Comparison, measured: Speed | None) -> list[Finding]:
    baseline = group.cases[pair.baseline]
    about = functools.partial(speed_findings.about_comparison, pair, measured, group.rounds)
    if baseline is group.eager_of(evidence):
        return about("eager", "the margin" if evidence.case.min_speedup is None else "min_speedup")
    if not is_right(group, baseline.key):
        return []
    if baseline.release != evidence.release and measured and measured.slow:
        return []  # That is a change between the two sides, and not this case's verdict.
    findings = about(_name(baseline, evidence))
    return [replace(finding, remedy=_USE_THE_TWIN) if finding.kind == Kind.SLOWER else finding for finding in findings]
