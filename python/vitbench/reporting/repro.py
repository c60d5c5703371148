"""A script that repeats one case with torch alone. Whatever came from a user goes in as a Python literal."""

import ast

from vitbench.formats import CUSTOM, FORMATS
from vitbench.formats.standalone import source_of
from vitbench.records.explanation import Repro
from vitbench.records.words import Weights
from vitbench.reporting.templating import template


def render(repro: Repro) -> str:
    reference, case, weights = repro.reference, repro.explanation.case, repro.facts.weights
    stored_weights = weights is Weights.FILE or (
        weights is Weights.SEEDED and (repro.file or reference.model.submodule)
    )
    worker = f"vitbench.formats.{repro.format}.worker"
    needed = ["vitbench.worker.structure.flatten", "vitbench.records.user_file.Calling"]
    needed += [f"{worker}.load"] if repro.format != CUSTOM else []
    if repro.file is None and repro.exporter is None:
        needed += ["vitbench.worker.exportable.Exportable", f"{worker}.by_{repro.route}"]
    needed += ["vitbench.worker.models.seeded.seed_weights"] if weights is Weights.SEEDED and not stored_weights else []
    needed += ["vitbench.worker.models.parts.keep_outputs"] if reference.model.outputs else []
    return template("repro.py.jinja").render(
        **vars(repro),
        borrowed=source_of(*needed),
        stored_weights=stored_weights,
        file_name=next((each.file for each in FORMATS[repro.format].routes if each.name == repro.route), None),
        has_loader=repro.format != CUSTOM,
        case=case,
        model=reference.model,
        kwargs={key: ast.literal_eval(value) for key, value in reference.model.kwargs},
        shape=repro.facts.probes[repro.probe].shape,
        allowed=case.parity.allowed if case.parity else 3 * reference.precision.floor,
        peak_allowed=min((case.parity and case.parity.peak_allowed) or 1.0, 1e30),
        said=[finding.message.splitlines()[0] for finding in case.findings][:1],
    )
