"""Gathers what `explain --repro` writes into its script."""

from vitbench.flows.explain import first_wrong_check
from vitbench.flows.workshop import Workshop
from vitbench.host import files
from vitbench.records.evidence import Evidence
from vitbench.records.explanation import Explanation, Repro
from vitbench.records.launch import Stage

_FIRST_CALLS, _CALLS_FOR_A_LATE_ERROR = 3, 1000


def repro_of(shop: Workshop, evidence: Evidence, explanation: Explanation) -> Repro:
    survey, export, reference = evidence.reference.survey, evidence.export, evidence.case.reference
    assert survey is not None and export is not None
    launch, wrong = next(iter(evidence.launches), None), first_wrong_check(evidence)
    calls = _FIRST_CALLS
    if launch is not None and launch.failure is not None and launch.stage is not Stage.FIRST_CALLS:
        calls = _CALLS_FOR_A_LATE_ERROR
    elif launch is not None and wrong is not None and wrong.stage is Stage.LATER_CALLS:
        calls = (launch.warm_up_calls or 0) + len(launch.checks)
    seeding = (files.PACKAGE / "worker" / "models" / "seeded.py").read_text()
    return Repro(
        explanation,
        reference,
        survey,
        route=export.route or export.attempts[0].route,
        workdir=str(shop.toolchain.workers.workdir),
        folder=str(shop.store.reference_folder(reference)),
        probe=wrong.probe if wrong else 0,
        calls=1 if survey.stateful else calls,
        seeding_source=seeding[seeding.index("import math") :],
    )
