"""A script that repeats one case with torch alone. Whatever came from a user goes in as a Python literal."""

import ast

from vitbench.records.explanation import Repro
from vitbench.report.templating import template


def render(repro: Repro) -> str:
    reference, case = repro.reference, repro.explanation.case
    return template("repro.py.jinja").render(
        **vars(repro),
        case=case,
        model=reference.model,
        kwargs={key: ast.literal_eval(value) for key, value in reference.model.kwargs},
        shape=repro.survey.probes[repro.probe].shape,
        allowed=case.parity.allowed if case.parity else 3 * reference.precision.floor,
        peak_allowed=min((case.parity and case.parity.peak_allowed) or 1.0, 1e30),
        said=[finding.message.splitlines()[0] for finding in case.findings][:1],
    )
