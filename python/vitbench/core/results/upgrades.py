"""Upgrades results that an earlier vitbench stored. This is the only place that parses a result's prose."""

import re
from dataclasses import replace

from vitbench.records import secrets
from vitbench.records.finding import Finding, Kind
from vitbench.records.result import CaseResult, Result
from vitbench.records.target import EAGER

_REMEDY_OF_A_SHORT_SOAK = "Raise --soak."
_KWARG = re.compile(r"(?:^|(?<=, ))(\w+)=(.*?)(?=, (?:\w+=|(?:weights|submodule|output|dynamic|inputs) )|$)", re.DOTALL)


def upgraded(result: Result) -> Result:
    releases = tuple(replace(release, cases=tuple(map(_case, release.cases))) for release in result.releases)
    return replace(result, cases=tuple(map(_case, result.cases)), releases=releases)


def _case(case: CaseResult) -> CaseResult:
    if case.findings:
        case = replace(case, findings=tuple(_finding(finding, case) for finding in case.findings))
    if (
        case.options
        and (options := _KWARG.sub(lambda kwarg: secrets.shown(*kwarg.groups()), case.options)) != case.options
    ):
        case = replace(secrets.concealed(case, _KWARG.findall(case.options)), options=options)
    return case


def _finding(finding: Finding, case: CaseResult) -> Finding:
    if finding.kind == Kind.INCOMPLETE and finding.remedy == _REMEDY_OF_A_SHORT_SOAK:
        return replace(finding, kind=Kind.SHORT_SOAK)
    if finding.kind == Kind.HAZARD and case.format == EAGER:  # Eager is never tried outside the promise.
        return replace(finding, kind=Kind.EAGER_UNDER_LOAD)
    return finding
