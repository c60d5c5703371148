"""Makes the list of what is to be checked of a case, from its file, its reference and the flags."""

from collections.abc import Iterator
from dataclasses import replace

from vitbench.formats import FORMATS
from vitbench.judging.standard import WithinBudget, standard_of
from vitbench.records.checklist import CheckItem, Topic
from vitbench.records.evidence import Evidence


def with_checklist(evidence: Evidence, *, timed: bool = False, under_load: bool = False) -> Evidence:
    """`timed` and `under_load` say what the flags ask for beyond the answers."""
    return replace(evidence, checklist=tuple(dict.fromkeys(_items(evidence, timed, under_load))))


def _items(evidence: Evidence, timed: bool, under_load: bool) -> Iterator[CheckItem]:
    case, answers = evidence.case, evidence.answers
    yield from (CheckItem(Topic.FILE), CheckItem(Topic.CALLS))
    yield from (probe.item for probe in answers.probes)
    yield from (CheckItem(Topic.SHAPE, label) for label in answers.refused_shapes)
    yield from (CheckItem(Topic.OUTPUT, output.name) for output in answers.outputs)
    yield CheckItem(Topic.SIDE_EFFECTS)
    if isinstance(standard_of(evidence), WithinBudget):
        yield CheckItem(Topic.BUDGET)
    if FORMATS[evidence.file_format].precision_varies and not case.is_eager and case.reference.device == "cpu":
        yield CheckItem(Topic.OTHER_PRECISION)
    if case.validation is not None:
        yield CheckItem(Topic.ACCURACY)
    if under_load:
        yield CheckItem(Topic.UNDER_LOAD)
    if timed:
        yield CheckItem(Topic.SPEED)
