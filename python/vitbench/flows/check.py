"""`vitbench check`: files that vitbench did not make."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from vitbench.flows import run
from vitbench.flows.entrants import Entrant
from vitbench.flows.export import build_beside
from vitbench.flows.group import Group
from vitbench.flows.measure import MeasureOptions, measure
from vitbench.flows.references import ensure_references, unified
from vitbench.flows.workshop import Workshop
from vitbench.host import foreign, machine
from vitbench.host.foreign import ForeignFile
from vitbench.host.launcher import Launcher
from vitbench.host.parallel import in_parallel
from vitbench.host.planning import Request, plan_cases
from vitbench.judge import fit, verdicts
from vitbench.records.case import Case, Reference
from vitbench.records.errors import Failure
from vitbench.records.evidence import Evidence
from vitbench.records.formats import Format, Target
from vitbench.records.job import FileFacts, InspectionJob, Mode
from vitbench.records.manifest import WEIGHTS_FILE, ReferenceManifest
from vitbench.records.result import Command, Result


def check(shop: Workshop, files: Sequence[ForeignFile], request: Request, options: MeasureOptions) -> Result:
    """The shop's store is a temporary one, for the references."""
    toolchain, in_python = shop.toolchain, any(file.format.must_load_in_python for file in files)
    toolchain.workers.expect((model.source for model in request.models), loads_in_python=in_python)
    build_beside(toolchain)
    facts = dict(zip(files, in_parallel(lambda file: _facts(shop, file, request), files, shop.jobs), strict=True))
    planned = [
        (file, case)
        for file in files
        for case in _cases(shop, file, fit.with_the_others(facts[file], [*facts.values()]), request)
    ]
    options.require_fit(case for _, case in planned)
    with shop.store.writing():
        references = ensure_references(shop, [case.reference for _, case in planned])
    by_reference: dict[Reference, dict[ForeignFile, Case]] = {}
    for (file, _), case in zip(planned, unified([case for _, case in planned], references), strict=True):
        by_reference.setdefault(case.reference, {})[file] = case
    run.require_runner(toolchain, shop.progress)

    groups = [
        Group.against_eager(
            _entrants(shop, reference, references[reference], cases, facts, options.threads), options.margin_percent
        )
        for reference, cases in by_reference.items()
    ]
    speeds = measure(groups, options, shop.progress)
    for group in groups:
        for entrant in group.entrants.values():
            _excuse_other_weights(entrant, group.entrants[group.eager_of[entrant.evidence.id]])
    return dataclasses.replace(run.result_of(toolchain, groups, speeds, options), command=Command.CHECK)


def _facts(shop: Workshop, file: ForeignFile, request: Request) -> FileFacts:
    """A file that does not load tells nothing here, and its launch will say why."""
    if file.format is Format.AOTI:
        return FileFacts(device=file.compiled_for)
    job = InspectionJob(str(Path(file.path).absolute()), file.format, request.models[0])
    answer = shop.toolchain.workers.call(job, FileFacts)
    return FileFacts() if isinstance(answer, Failure) else answer


def _cases(shop: Workshop, file: ForeignFile, facts: FileFacts, request: Request) -> list[Case]:
    """What the file tells fills in for flags that are silent."""
    flags = request.flags
    usable = facts.device is not None and shop.toolchain.lack_of(facts.device) is None
    told = dataclasses.replace(
        flags,
        format=(Target(file.format),),
        device=facts.device if usable and flags.device in (None, "auto") else flags.device,
        precision=flags.precision or ((facts.precision,) if facts.precision else None),
        batch=flags.batch or ((facts.batch,) if facts.batch else None),
        size=flags.size or ((facts.size,) if facts.size else None),
    )
    return [
        case
        for case in plan_cases(dataclasses.replace(request, flags=told), shop.toolchain.resolve)
        if not case.is_eager
    ]


def _entrants(
    shop: Workshop,
    reference: Reference,
    manifest: ReferenceManifest,
    cases: dict[ForeignFile, Case],
    facts: dict[ForeignFile, FileFacts],
    threads: int,
) -> list[Entrant]:
    eager = Case(reference, Target(Format.EAGER))
    model = shop.stored_model(reference, manifest.survey) if manifest.survey else None

    def launcher_of(format: Format, file: Path | None, move: bool = False) -> Launcher | None:
        return Launcher(shop.toolchain, model, format, file, threads, move) if model else None

    entrants = [Entrant(Evidence(eager.id(manifest.size), eager, manifest), launcher_of(Format.EAGER, None))]
    for file, case in cases.items():
        evidence = Evidence(f"{case.id(manifest.size)}/{file.path}", case, manifest, artifact=file.path)
        launcher = launcher_of(file.format, Path(file.path).absolute(), facts[file].device != reference.device)
        if launcher is not None:
            evidence.obstacle = (
                fit.other_inputs(facts[file], reference, manifest.size)
                or fit.other_instructions(file.instruction_sets, machine.cpu_features())
                or _refused_by_package(launcher)
            )
        entrants.append(Entrant(evidence, None if evidence.obstacle else launcher, file.format is Format.AOTI))
    return entrants


def _refused_by_package(launcher: Launcher) -> Failure | None:
    """An AOTI package names no shape, and checks its inputs only when it is asked to."""
    if launcher.format is not Format.AOTI:
        return None
    failure = launcher.run(Mode.LOAD, environment={"AOTI_RUNTIME_CHECK_INPUTS": "1"}).failure
    return None if failure is None else fit.package_refusal(failure)


def _excuse_other_weights(entrant: Entrant, eager: Entrant) -> None:
    launcher, evidence = entrant.launcher, entrant.evidence
    ruling = verdicts.rule_on(evidence, eager.evidence)
    if launcher is not None and launcher.artifact is not None and fit.may_have_other_weights(ruling):
        share = foreign.share_of_weights(Path(launcher.model.folder, WEIGHTS_FILE), launcher.artifact)
        evidence.obstacle = fit.other_weights(share, launcher.model.survey.weights)
