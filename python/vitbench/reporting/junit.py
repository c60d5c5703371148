"""JUnit XML: a test a case, which fails exactly where the exit code says so."""

import re
from xml.etree import ElementTree

from vitbench.records.gate import Exit, Gate, first_that_applies
from vitbench.records.result import CaseResult, Change, Result
from vitbench.records.words import Verdict
from vitbench.reporting import gravity, wording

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
    suite.extend(_test(id, cases.get(id), own, result, gate) for id, own in changes.items())
    for element in (root, suite):
        element.set("tests", str(len(changes)))
        for name, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            element.set(name, str(len(suite.findall(f"*/{tag}"))))
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _test(id: str, case: CaseResult | None, changes: list[Change], result: Result, gate: Gate) -> ElementTree.Element:
    test = ElementTree.Element("testcase", name=id, classname=case.model if case else "vanished")
    if case and case.latency and case.latency.median_us:
        test.set("time", f"{case.latency.median_us / 1e6:.6f}")
    lines = [f"{change.change}: {change.message}" for change in changes]
    lines += [
        f"{finding.kind}: {finding.message}\n{finding.remedy}"
        for finding in gravity.worst_first(case.findings if case else ())
    ]
    own = gate.of_row(case, result) if case else Exit.OK
    words = [wording.verdict(case)] if case and own is not Exit.OK else []
    words += [change.change for change in changes if gate.of_change(change) is not Exit.OK]
    code = first_that_applies([own, *map(gate.of_change, changes)])
    if code is not Exit.OK:
        summary = f"{', '.join(words)}. {lines[0].splitlines()[0] if lines else ''}".strip()
        ElementTree.SubElement(
            test, "error" if code is Exit.USAGE else "failure", message=summary, type=words[0]
        ).text = "\n".join(lines)
        return test
    if case and case.verdict not in (Verdict.OK, Verdict.SLOW):
        ElementTree.SubElement(test, "skipped", message=wording.verdict(case))
    if lines:
        ElementTree.SubElement(test, "system-out").text = "\n".join(lines)
    return test
