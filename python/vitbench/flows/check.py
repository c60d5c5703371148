"""`vitbench check`: files that vitbench did not make."""

import dataclasses
from collections.abc import Mapping, Sequence

from vitbench.flows import foreign, run
from vitbench.flows.entrants import Entrant
from vitbench.flows.export import build_beside
from vitbench.flows.group import Group
from vitbench.flows.measure import MeasureOptions, measure
from vitbench.flows.references import ensure_references, unified
from vitbench.flows.workshop import Workshop
from vitbench.host.foreign import ForeignFile
from vitbench.host.launcher import Launcher
from vitbench.host.parallel import in_parallel
from vitbench.host.planning import Request, plan_cases
from vitbench.judge import calling, fit
from vitbench.records.case import Case, Reference
from vitbench.records.errors import Failure
from vitbench.records.evidence import Evidence
from vitbench.records.foreign import FileFacts
from vitbench.records.formats import Format, Target
from vitbench.records.manifest import ReferenceManifest
from vitbench.records.result import CaseResult, Command, Result


def check(shop: Workshop, files: Sequence[ForeignFile], request: Request, options: MeasureOptions) -> Result:
    """The shop's store is a temporary one, for the references."""
    toolchain, in_python = shop.toolchain, any(file.format.must_load_in_python for file in files)
    toolchain.workers.expect((model.source for model in request.models), loads_in_python=in_python)
    build_beside(toolchain)
    files = in_parallel(lambda file: foreign.inspected(toolchain, file, request.models[0]), files, shop.jobs)
    planned = [
        (file, case)
        for file in files
        for case in _cases(shop, file, fit.with_the_others(file.facts, [each.facts for each in files]), request)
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
            _entrants(shop, reference, references[reference], cases, options.threads), options.margin_percent
        )
        for reference, cases in by_reference.items()
    ]
    result = run.result_of(toolchain, groups, measure(groups, options, shop.progress), options)
    return dataclasses.replace(result, command=Command.CHECK, cases=_reconsidered(result.cases, files, groups))


def _cases(shop: Workshop, file: ForeignFile, facts: FileFacts, request: Request) -> list[Case]:
    """What the file tells fills in for flags that are silent."""
    flags = request.flags
    usable = [device for device in fit.devices_for(facts) if shop.toolchain.lack_of(device) is None]
    told = dataclasses.replace(
        flags,
        format=(Target(file.format),),
        device=usable[0] if usable and flags.device in (None, "auto") else flags.device,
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
    shop: Workshop, reference: Reference, manifest: ReferenceManifest, cases: Mapping[ForeignFile, Case], threads: int
) -> list[Entrant]:
    model = shop.stored_model(reference, manifest.survey) if manifest.survey else None

    def entrant(file: ForeignFile, case: Case) -> Entrant:
        evidence = Evidence(f"{case.id(manifest.size)}/{file.path}", case, manifest, artifact=file.path)
        launcher = foreign.launcher_of(shop.toolchain, file, model, threads) if model else None
        if isinstance(launcher, Failure):
            return Entrant(dataclasses.replace(evidence, obstacle=launcher))
        noted = dataclasses.replace(evidence, findings=calling.caveats(file.facts))
        return Entrant(noted, launcher, file.format is Format.AOTI)

    eager = Case(reference, Target(Format.EAGER))
    launcher = Launcher(shop.toolchain, model, Format.EAGER, None, threads) if model else None
    first = Entrant(Evidence(eager.id(manifest.size), eager, manifest), launcher)
    return [first, *(entrant(file, case) for file, case in cases.items())]


def _reconsidered(
    cases: Sequence[CaseResult], files: Sequence[ForeignFile], groups: Sequence[Group]
) -> tuple[CaseResult, ...]:
    by_path = {file.path: file for file in files}
    launchers = {key: entrant.launcher for group in groups for key, entrant in group.entrants.items()}
    return tuple(
        foreign.reconsidered(case, by_path[case.artifact], launcher)
        if case.artifact is not None and (launcher := launchers[case.id]) is not None
        else case
        for case in cases
    )
