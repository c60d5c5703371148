"""Removes the names of the user's images from results that will be shared."""

import re
from dataclasses import replace
from pathlib import PurePath

from vitbench.records.answers import Answers
from vitbench.records.case import Reference
from vitbench.records.finding import Kind
from vitbench.records.result import CaseResult


def without_image_names(case: CaseResult, reference: Reference, answers: Answers) -> CaseResult:
    if not reference.inputs:
        return case
    paths = {re.sub(r"\[\d+\]$", "", name) for probe in answers.probes for name in probe.user_images if name}
    names = sorted({*paths, *(PurePath(path).name for path in paths)}, key=len, reverse=True)
    pattern = re.compile(rf"({'|'.join(map(re.escape, names)) or '(?!)'})(\[\d+\])?")
    findings = tuple(
        replace(finding, message=pattern.sub("an image", finding.message))
        for finding in case.findings
        if finding.kind not in (Kind.INPUTS_READ, Kind.INPUTS_LEFT_OUT)
    )
    parity = case.parity
    if parity is not None and parity.loss is not None:
        parity = replace(parity, loss=replace(parity.loss, worst_images=()))
    options = (case.options or "").removesuffix(f"inputs {' '.join(reference.inputs)}").removesuffix(", ")
    return replace(case, findings=findings, parity=parity, options=options or None)
