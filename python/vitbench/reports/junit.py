"""JUnit XML with one test for each case. A test fails exactly when its case would make the exit code nonzero."""

import re
from xml.etree import ElementTree

from vitbench.core.accuracy import report as accuracy
from vitbench.core.presenting import severity, wording
from vitbench.records.finding import GAPS
from vitbench.records.gate import Exit, Gate, first_that_applies
from vitbench.records.result import CaseResult, Change, Result
from vitbench.records.words import RIGHT_VERDICTS, Verdict

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render(result: Result, gate: Gate) -> str:
    cases = {case.id: case for case in wording.every_case(result)}
    changes: dict[str, list[Change]] = {id: [] for id in cases}
    for change in result.changes or ():
        changes.setdefault(change.id, []).append(change)

    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name=f"vitbench {result.command}", timestamp=result.created.removesuffix("Z")
    )
    suite.extend(_test(id, cases.get(id), case_changes, result, gate) for id, case_changes in changes.items())
    for element in (root, suite):
        element.set("tests", str(len(changes)))
        element.set("failures", str(len(suite.findall("*/failure"))))
        element.set("errors", str(len(suite.findall("*/error"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))  # junit-10.xsd does not allow it on the root.
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _reason(case: CaseResult, gate: Gate) -> str:
    """Returns the case's verdict or, if that is ok, the kinds of finding that fail it anyway."""
    kinds = sorted({*gate.fail_on, *GAPS} & {finding.kind for finding in case.findings})
    return ", ".join(kinds) if kinds and case.verdict is Verdict.OK else wording.verdict(case)


def _test(id: str, case: CaseResult | None, changes: list[Change], result: Result, gate: Gate) -> ElementTree.Element:
    """Builds the <testcase> element of one case, from its findings, its changes and its rows in other releases."""
    test = ElementTree.Element("testcase", name=id, classname=case.model if case else "vanished")
    if case and case.latency and case.latency.median_us:
        test.set("time", f"{case.latency.median_us / 1e6:.6f}")
    lines = [f"{change.change}: {change.message}" for change in changes]
    lines += [
        f"{finding.kind}: {finding.message}\n{finding.remedy}"
        for finding in severity.worst_first(case.findings if case else ())
    ]
    lines += [accuracy.in_words(case.accuracy)] if case and case.accuracy else []
    rows = [(case, "")] if case else []
    for release in result.releases:
        for earlier in (row for row in release.cases if row.id == id and row != case):
            if gate.of_row(earlier, result) is not Exit.OK:
                rows.append((earlier, where := f" on {release.label}"))
                lines += [f"{finding.kind}{where}: {finding.message}\n{finding.remedy}" for finding in earlier.findings]
    codes = [gate.of_row(row, result) for row, _ in rows]
    reasons = [_reason(row, gate) + where for (row, where), row_code in zip(rows, codes, strict=True) if row_code]
    reasons += [change.change for change in changes if gate.of_change(change) is not Exit.OK]
    code = first_that_applies([*codes, *map(gate.of_change, changes)])
    if code is not Exit.OK:
        summary = f"{', '.join(reasons)}. {lines[0].splitlines()[0] if lines else ''}".strip()
        ElementTree.SubElement(
            test, "error" if code is Exit.USAGE else "failure", message=summary, type=reasons[0]
        ).text = "\n".join(lines)
        return test
    if case and case.verdict not in RIGHT_VERDICTS:
        ElementTree.SubElement(test, "skipped", message=wording.verdict(case))
    if lines:
        ElementTree.SubElement(test, "system-out").text = "\n".join(lines)
    return test
