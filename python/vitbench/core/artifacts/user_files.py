"""Gets files that vitbench did not make ready to be launched: what each is, its reference, and how to call it."""

import os
import tokenize
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vitbench.core.artifacts import calling, device_and_inputs
from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.references import ensure_references, unified
from vitbench.core.artifacts.requirements import lack_for_loading, require_validation_sets
from vitbench.core.artifacts.scratch_references import promise_of
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.launching.launcher import Launcher
from vitbench.core.planning.cases import Request, plan_cases
from vitbench.formats import FORMATS, RUNTIME, pairing
from vitbench.formats.recognition import recognise
from vitbench.records.answers import Origin
from vitbench.records.case import Argument, Case, Model, Reference, Source
from vitbench.records.errors import Cause, Failure, UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.job import Done, InspectionJob, Loadable, Mode, StoredModel, WeightsJob
from vitbench.records.manifest import WEIGHTS_FILE, ModelFacts, ReferenceManifest
from vitbench.records.target import EAGER, Target
from vitbench.records.user_file import Calling, FileFacts, UserFile, WeightsPlace
from vitbench.system import machine, reference_cache
from vitbench.system.files import artifact_sha256, sha256
from vitbench.system.parallel import in_parallel
from vitbench.system.toolchain import Toolchain
from vitbench.system.workers import Imported


def refuse_unused_runtime(files: Sequence[UserFile], request: Request) -> None:
    """Raises UsageError if no file would use `--runtime`, since they would pass in another runtime than that one."""
    if request.runtime is None:
        return
    older = [recognise(model.spec, request.runtime) for model in request.models if model.source is Source.OLD_FILE]
    if all(file.format != RUNTIME for file in [*files, *older]):
        raise UsageError(
            f"{files[0].path} is {files[0].format}, which vitbench runs itself, so --runtime would not be called. "
            "Leave it out, or check the file that your runtime makes of this one."
        )


def inspect_files(context: ExportContext, files: Sequence[UserFile], model: Model) -> list[UserFile]:
    toolchain, in_python = context.toolchain, any(FORMATS[file.format].must_load_in_python for file in files)
    toolchain.workers.expect([model.source], exports=model.has_code, loads_in_python=in_python)
    toolchain.workers.prepare()
    toolchain.build_runner_in_background()
    return in_parallel(lambda file: inspected(toolchain, file, model), files, context.jobs)


def plan_files(context: ExportContext, files: Sequence[UserFile], request: Request) -> list[tuple[UserFile, Case]]:
    toolchain, files = context.toolchain, inspect_files(context, files, request.models[0])
    all_facts = [file.facts for file in files]
    return [
        (file, case)
        for file in files
        for case in cases_of(toolchain, file, device_and_inputs.fill_from_other_files(file.facts, all_facts), request)
    ]


def ready_to_launch(context: ExportContext, planned: Sequence[tuple[UserFile, Case]]) -> list[list[Evidence]]:
    """Prepares the cases, grouped by reference with eager first. Files with other shapes get their own probes."""
    require_validation_sets(context.toolchain.workers, (case for _, case in planned))
    promises = [promise_of(file.facts, case.reference) for file, case in planned]
    stores = {promise: ArtifactStore(context.toolchain.workers.scratch() / "references") for promise in promises}
    manifests: dict[FileFacts | None, dict[Reference, ReferenceManifest]] = {}
    with reference_cache.opened() as cache:
        for promise, store in stores.items():
            wanted = [
                case.reference for (_, case), promised in zip(planned, promises, strict=True) if promised == promise
            ]
            with store.writing():
                manifests[promise] = ensure_references(replace(context, store=store), wanted, promise, cache)
    context.toolchain.require_runner(context.progress)

    all_manifests = {reference: manifest for batch in manifests.values() for reference, manifest in batch.items()}
    groups: dict[Reference, dict[str, Evidence]] = {}
    for (file, case), promise, shared in zip(
        planned, promises, unified([case for _, case in planned], all_manifests), strict=True
    ):
        file_context, manifest = replace(context, store=stores[promise]), manifests[promise][case.reference]
        eager = _eager(file_context, case.reference, manifest)
        cases = groups.setdefault(shared.reference, {eager.id: eager})
        if cases[eager.id].loadable is None:  # The shapes of an earlier file may have been too much for the model.
            cases[eager.id] = eager
        evidence = ready(file_context, manifest, file, case)
        cases[evidence.id] = evidence
    return [list(cases.values()) for cases in groups.values()]


def inspected(toolchain: Toolchain, file: UserFile, model: Model) -> UserFile:
    """Adds the facts that a worker reads from the file. If it does not load, its launch will report why."""
    job = InspectionJob(_absolute(file), file.format, model, file.facts)
    # Which imports a file needs shows only in a process that has not imported them yet.
    is_alone = file.facts.libraries or FORMATS[file.format].has_own_runtime  # The latter needs no model imports.
    facts = toolchain.workers.call(job, FileFacts, Imported.TORCH if is_alone else Imported.MODELS)
    if isinstance(facts, Failure):
        facts = replace(file.facts, shapes_unread=f"looking into it failed: {facts.reason.rstrip('.')}")
    return replace(file, facts=facts)


def cases_of(toolchain: Toolchain, file: UserFile, facts: FileFacts, request: Request) -> list[Case]:
    """Plans the cases of one file. Its device, precision, batch and size fill in for flags that were not given."""
    flags = request.flags
    usable = [device for device in device_and_inputs.devices_for(facts) if toolchain.device_problem(device) is None]
    filled = replace(
        flags,
        format=(Target(file.format),),
        device=usable[0] if usable and flags.device in (None, "auto") else flags.device,
        precision=flags.precision or ((facts.precision,) if facts.precision else None),
        batch=flags.batch or ((facts.batch,) if facts.batch else None),
        size=flags.size or ((facts.size,) if facts.size else None),
    )
    models = tuple(_with_file_arguments(model, facts) for model in request.models)
    cases = plan_cases(replace(request, models=models, flags=filled), toolchain.resolve, exports=False)
    return [case for case in cases if not case.is_eager]


def _with_file_arguments(model: Model, facts: FileFacts) -> Model:
    """Gives a transformers model, which takes many optional tensors by name, those that the file takes."""
    tensors = [value for value in facts.inputs or () if value.is_tensor is not False]
    if model.source is not Source.HF or any(len(value.path) > 1 for value in tensors) or len(tensors) < 2:
        return model
    shapes = facts.shapes if len(facts.shapes) == len(tensors) else (None,) * len(tensors)
    arguments = (
        Argument(
            value.path[0], value.dtype, tuple(axis.least if axis.least == axis.most else 0 for axis in shape or ())
        )
        for value, shape in zip(tensors, shapes, strict=True)
    )
    return replace(model, arguments=tuple(arguments))


def _fresh_model(context: ExportContext, reference: Reference, facts: ModelFacts) -> StoredModel:
    return replace(context.store.stored_model(reference, facts), made_just_now=True)


def _eager(context: ExportContext, reference: Reference, manifest: ReferenceManifest) -> Evidence:
    case, facts = Case(reference, Target(EAGER)), manifest.facts
    loadable = Loadable(_fresh_model(context, reference, facts), EAGER) if facts else None
    return Evidence(case.id(manifest.size), case, manifest, loadable=loadable)


def ready(context: ExportContext, manifest: ReferenceManifest, file: UserFile, case: Case) -> Evidence:
    """Returns the evidence for a user's file: its checksum and size, and its loadable or the obstacle."""
    folder = str(context.store.reference_folder(case.reference))
    evidence = Evidence(f"{case.id(manifest.size)}/{file.path}", case, manifest, folder, artifact=file.path)
    main_file = Path(file.path)
    companions = {os.path.normpath(name): main_file.parent / name for name in file.facts.companions}
    companions = {name: path for name, path in companions.items() if path.is_file()}
    checksum = artifact_sha256(sha256(main_file), {name: sha256(path) for name, path in companions.items()})
    size = sum(path.stat().st_size for path in [main_file, *companions.values()])
    evidence = replace(evidence, sha256=checksum, file_bytes=size)
    if manifest.facts is None:
        return evidence
    loadable = loadable_of(context.toolchain, file, _fresh_model(context, case.reference, manifest.facts))
    if isinstance(loadable, Failure):
        return replace(evidence, obstacle=loadable)
    return replace(
        evidence,
        file_facts=file.facts,
        findings=(*calling.caveats(file.facts), *calling.unread_shapes(file.facts, case.reference)),
        loadable=loadable,
        untried_in_python=FORMATS[file.format].python_loader is not None,
    )


def loadable_of(toolchain: Toolchain, file: UserFile, model: StoredModel) -> Loadable | Failure:
    """Makes a user's file loadable, or returns the obstacle, which is not the file's fault."""
    loadable = (
        unfit_for_the_machine(toolchain, file, model.reference.device)
        or device_and_inputs.other_inputs(file.facts, model.reference, model.facts.size)
        or called(toolchain, file, model)
    )
    return loadable if isinstance(loadable, Failure) else _input_check_failure(toolchain, loadable) or loadable


def unfit_for_the_machine(toolchain: Toolchain, file: UserFile, device: str) -> Failure | None:
    if (lack := lack_for_loading(toolchain.installation, FORMATS[file.format])) is not None:
        return lack
    other_device = device_and_inputs.other_device(
        file.facts, device, toolchain.device_problem(file.facts.saved_on or "cpu")
    )
    return other_device or device_and_inputs.other_instructions(file.facts.instruction_sets, machine.cpu_features())


def called(toolchain: Toolchain, file: UserFile, model: StoredModel) -> Loadable | Failure:
    """Works out how the model's inputs, and its weights where the file has none, are handed to the file."""
    facts, reference, arguments, workers = file.facts, model.reference, model.facts.arguments, toolchain.workers
    has_a_model, model_signature = model.facts.answers.origin is Origin.MODEL, model.facts.signature
    signature = model_signature and pairing.signature_for(facts, arguments, model_signature, has_a_model=has_a_model)
    how = calling.calling_of(facts, reference.device, arguments, signature)
    if isinstance(how, Failure):
        return how
    if facts.runtime is not None and not (workers.workdir / facts.runtime.file).is_file():
        return Failure(Cause.USAGE, f"There is no file {facts.runtime.file}.", remedy="Run where it was exported.")
    how = with_its_runtime(toolchain, how, facts)
    if facts.weights is not WeightsPlace.INSIDE:
        how = replace(how, weights=str(workers.scratch() / WEIGHTS_FILE))
        done = workers.call(WeightsJob(_absolute(file), file.format, facts, model, str(how.weights)), Done)
        if isinstance(done, Failure):
            return calling.lacking_weights(done)
    return Loadable(model, file.format, _absolute(file), how)


def with_its_runtime(toolchain: Toolchain, how: Calling, facts: FileFacts) -> Calling:
    """Adds the source of the `--runtime` file. It is read once, so all launches and a shipped copy use the same."""
    if (runtime := facts.runtime) is None:
        return how
    with tokenize.open(toolchain.workers.workdir / runtime.file) as stream:
        return replace(how, runtime=(runtime.file, runtime.name, stream.read()))


def _input_check_failure(toolchain: Toolchain, loadable: Loadable) -> Failure | None:
    """Loads the file with its format's input check switched on, and returns the refusal if there is one."""
    if (check := FORMATS[loadable.format].input_check) is None:
        return None
    failure = Launcher([toolchain]).run(loadable, Mode.LOAD, environment={check.variable: "1"}).failure
    return None if failure is None else check.refusal(failure)


def _absolute(file: UserFile) -> str:
    return str(Path(file.path).absolute())
