"""`vitbench explain FILE --model MODEL`: a file that vitbench did not make, and so cannot export again."""

import dataclasses
from pathlib import Path

from vitbench.flows import explain, foreign
from vitbench.flows.check import check
from vitbench.flows.measure import MeasureOptions
from vitbench.flows.workshop import Workshop
from vitbench.host.foreign import ForeignFile
from vitbench.host.launcher import Launcher
from vitbench.host.planning import Request
from vitbench.host.store import ArtifactStore
from vitbench.judge import inside, location, verdicts
from vitbench.records.case import Case, Reference
from vitbench.records.errors import Failure, UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.explanation import Explanation, Location
from vitbench.records.formats import Target
from vitbench.records.inside import Inside, InsideJob
from vitbench.records.job import Mode
from vitbench.records.manifest import ReferenceManifest
from vitbench.records.words import Verdict


class _RememberingStore(ArtifactStore):
    """`check` settles what the flags leave open, and its result does not hold the references that it came to."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.made: dict[Reference, ReferenceManifest] = {}

    def put_reference(self, reference: Reference, manifest: ReferenceManifest, staged: Path) -> None:
        super().put_reference(reference, manifest, staged)
        self.made[reference] = manifest


def explain_file(
    shop: Workshop, file: ForeignFile, request: Request, options: MeasureOptions, trace: Path | None
) -> tuple[Explanation, explain.Subject | None]:
    """The shop's store is a temporary one. There is no subject where the file could not be launched."""
    store = _RememberingStore(shop.store.folder)
    result = check(dataclasses.replace(shop, store=store), [file], request, options)
    row = explain.worst([row for row in result.cases if row.artifact is not None])
    explanation = explain.of_verdict(result, row)
    if row.verdict not in (Verdict.OK, Verdict.SLOW, Verdict.BROKEN):
        return explanation, None
    cases = ((Case(reference, Target(file.format)), manifest) for reference, manifest in store.made.items())
    case, manifest = next(pair for pair in cases if row.id == f"{pair[0].id(pair[1].size)}/{file.path}")
    assert manifest.survey is not None
    file = foreign.inspected(shop.toolchain, file, case.reference.model)
    model = shop.stored_model(case.reference, manifest.survey)
    if isinstance(launcher := foreign.launcher_of(shop.toolchain, file, model, options.threads), Failure):
        return explanation, None
    evidence = Evidence(row.id, case, manifest, artifact=file.path)
    if row.verdict is Verdict.BROKEN:
        evidence.launches.append(launcher.run(Mode.CHECK))  # A result does not say which probes were wrong.
        explanation = explain.located(shop, explanation, launcher, lambda: _look_inside(launcher, evidence))
    elif row.latency is not None:
        explanation = explain.profiled(shop, explanation, launcher, trace)
    return explanation, explain.Subject(evidence, launcher.calling)


def _look_inside(launcher: Launcher, evidence: Evidence) -> Location:
    rule, wrong = verdicts.rule_of(evidence), explain.first_wrong_check(evidence)
    if rule is None or wrong is None:
        return location.of_a_later_call()
    checks = evidence.launches[0].checks
    if any(check.probe == wrong.probe for check in checks[: checks.index(wrong)]):
        return location.of_a_later_call()
    if wrong.failure is not None:
        return Location(None, f"It raises, so no layer can be compared: {wrong.failure}")
    model, toolchain = launcher.model, launcher.toolchain
    gaps = inside.gaps_of(rule, wrong)
    job = InsideJob(model, launcher.format, str(launcher.artifact), wrong.probe, gaps, launcher.calling)
    answer = toolchain.workers.call(
        job, Inside, model_files=model.survey.model_files, environment=toolchain.loader_settings
    )
    if not isinstance(answer, Failure):
        return inside.locate(answer, model.reference.precision, rule.leeway(wrong))
    if answer.cause.blameless:
        raise UsageError(f"{answer.reason} {answer.remedy or ''}")
    return Location(None, f"No module or weight can be named, for vitbench cannot look inside it: {answer}")
