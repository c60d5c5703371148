"""Gathers what `explain --repro` writes into its script."""

from vitbench.flows.explain import first_wrong_probe
from vitbench.flows.workshop import Workshop
from vitbench.host import files
from vitbench.records.evidence import Evidence
from vitbench.records.explanation import Explanation, Repro
from vitbench.records.launch import Stage

_FIRST_CALLS = 3


def repro_of(shop: Workshop, evidence: Evidence, explanation: Explanation) -> Repro:
    survey, export, reference = evidence.reference.survey, evidence.export, evidence.case.reference
    assert survey is not None and export is not None
    launch = evidence.launches[0] if evidence.launches else None
    late = any("first call" in finding.message for finding in explanation.case.findings)
    failed_in_warm_up = launch is not None and launch.failure is not None and launch.stage is Stage.WARM_UP
    calls = (
        1000
        if failed_in_warm_up
        else (launch.warm_up_calls or 0) + len(launch.checks)
        if launch and late
        else _FIRST_CALLS
    )
    seeding = (files.PACKAGE / "worker" / "models" / "seeded.py").read_text()
    return Repro(
        explanation,
        reference,
        survey,
        route=export.route or export.attempts[0].route,
        workdir=str(shop.toolchain.workers.workdir),
        folder=str(shop.store.reference_folder(reference)),
        probe=first_wrong_probe(evidence),
        calls=1 if survey.stateful else calls,
        seeding_source=seeding[seeding.index("import math") :],
    )
