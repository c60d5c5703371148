"""Makes the list of what is to be checked of a case, from its file, its reference and the flags."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from vitbench.core.parity.standard import WithinBudget, standard_of
from vitbench.formats import FORMATS
from vitbench.records import waivers
from vitbench.records.answers import Origin
from vitbench.records.checklist import CheckItem, Topic
from vitbench.records.evidence import Evidence
from vitbench.records.finding import WAIVABLE, Finding, Kind
from vitbench.records.promise import Declared


def with_checklist(
    evidence: Evidence,
    *,
    speed_limits: Sequence[CheckItem] = (),
    under_load: bool = False,
    cuda_graphs: bool = False,
    allow: Sequence[str] = (),
    max_startup_seconds: float | None = None,
) -> Evidence:
    """Adds the list of checks to a case. The keywords give the extra checks that flags ask for, and the waivers."""
    items = list(_correctness_items(evidence))
    is_captured = cuda_graphs and evidence.case.reference.device != "cpu" and not evidence.case.is_eager
    asked = {Topic.UNDER_LOAD: under_load, Topic.CUDA_GRAPH: is_captured}
    limit = None if evidence.case.is_eager else max_startup_seconds or evidence.case.max_startup_seconds
    asked[Topic.STARTUP] = limit is not None
    items += [CheckItem(topic) for topic, is_asked in asked.items() if is_asked]
    return replace(
        evidence,
        checklist=tuple(dict.fromkeys([*items, *speed_limits])),
        allowed=(*evidence.case.allow, *allow),
        max_startup_seconds=limit,
    )


def notes_of(evidence: Evidence) -> list[Finding]:
    """Returns the findings from preparing the case and its reference. Eager promises nothing, so it has no gaps."""
    findings = [*evidence.findings, *(evidence.facts.findings if evidence.facts else ())]
    return [finding for finding in findings if not (evidence.case.is_eager and finding.kind in WAIVABLE)]


def is_a_gap(finding: Finding) -> bool:
    """Whether a finding means that something went unchecked. A stale case keeps its verdict, though it exits 2."""
    return bool(waivers.waiver_for(finding)) and finding.kind != Kind.STALE


def unprobed(evidence: Evidence) -> dict[CheckItem, list[Finding]]:
    """Returns an item for each thing that the file should take but no test input could cover, with findings on why.

    An example is an argument whose values change nothing. The item is named as `--allow KIND:SUBJECT` names it.
    """
    items: dict[CheckItem, list[Finding]] = {}
    for finding in (finding for finding in notes_of(evidence) if is_a_gap(finding)):
        subject = finding.waiver.partition(":")[2] or str(finding.kind)
        items.setdefault(CheckItem(Topic.UNPROBED, subject), []).append(finding)
    return items


def not_applicable(evidence: Evidence) -> dict[CheckItem, str]:
    """Returns the items that do not apply to this case, with the reasons."""
    answers, reference = evidence.answers, evidence.case.reference
    reasons = {CheckItem(item.topic, item.subject): item.reason for item in answers.not_applicable}
    is_free = evidence.file_facts is not None and Declared(evidence.file_facts.shapes).is_free
    is_asked = is_free and not (reference.dynamic or reference.dynamic.none or evidence.case.is_eager)
    if is_asked and answers.origin is not Origin.MODEL and all(probe.timed_shape for probe in answers.probes):
        reasons[CheckItem(Topic.SHAPE, "other shapes")] = f"there are no answers to them in {answers.origin}"
    probed = {probe.item for probe in answers.probes}
    return {item: reason for item, reason in reasons.items() if item not in probed}


def _correctness_items(evidence: Evidence) -> Iterator[CheckItem]:
    case, answers = evidence.case, evidence.answers
    yield from (CheckItem(Topic.FILE), CheckItem(Topic.CALLS))
    yield from (probe.item for probe in answers.probes)
    yield from (*not_applicable(evidence), *unprobed(evidence))
    yield from (CheckItem(Topic.OUTPUT, output.name) for output in answers.outputs)
    yield CheckItem(Topic.SIDE_EFFECTS)
    if isinstance(standard_of(evidence), WithinBudget):
        yield CheckItem(Topic.BUDGET)
    if FORMATS[evidence.file_format].precision_varies and not case.is_eager and case.reference.device == "cpu":
        yield CheckItem(Topic.OTHER_PRECISION)
    if case.validation is not None:
        yield CheckItem(Topic.ACCURACY)
