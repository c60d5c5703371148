"""Gets users' files ready to be held against an older file or against saved pairs, with no model code."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vitbench.core.artifacts import calling, device_and_inputs, user_files
from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.scratch_references import promise_of
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.planning.cases import Request
from vitbench.features.check.records import OldFileJob, PairsJob, StandInAnswer
from vitbench.formats import FORMATS
from vitbench.formats.recognition import recognise
from vitbench.records.case import DEFAULT_SIZE, Case, Model, Reference, size_text
from vitbench.records.errors import Cause, Failure, UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.manifest import ReferenceManifest
from vitbench.records.promise import Declared
from vitbench.records.target import EAGER, Target
from vitbench.records.user_file import FileFacts, UserFile, WeightsPlace
from vitbench.system.toolchain import Toolchain

_OF_MODEL_CODE = ("pretrained", "weights", "weights_key", "submodule", "output", "model_kwargs", "preprocessing")
_OF_IMAGES = ("mean", "std", "crop_pct", "crop_mode", "interpolation")


def against_old_file(context: ExportContext, files: Sequence[UserFile], request: Request) -> list[list[Evidence]]:
    """By reference, with the old file first, as eager."""
    model = request.models[0]
    _refuse(request, _OF_MODEL_CODE, f"{model.spec} is a file and not the model's code")
    if same := next((file for file in files if Path(file.path).samefile(model.spec)), None):
        raise UsageError(f"{same.path} would be held against itself, which cannot fail. Give --model the older file.")
    old, *files = user_files.inspect_files(context, [recognise(model.spec, request.runtime), *files], model)
    every = [file.facts for file in (old, *files)]
    by_reference: dict[Reference, dict[UserFile, Case]] = {}
    for file in files:
        told = device_and_inputs.with_the_old_file(device_and_inputs.with_the_others(file.facts, every), old.facts)
        for case in user_files.cases_of(context.toolchain, file, told, request):
            by_reference.setdefault(case.reference, {})[file] = case
    promises = {
        (reference, file): promise_of(file.facts, reference) if Declared(old.facts.shapes).is_free else None
        for reference, cases in by_reference.items()
        for file in cases
    }
    needed = dict.fromkeys((reference, promise) for (reference, _), promise in promises.items())
    context.progress.phase("Running the older file, for the answers to check against", len(needed))
    made = {}
    for reference, promise in needed:
        own = replace(context, store=ArtifactStore(context.toolchain.workers.scratch() / "references"))
        made[reference, promise] = own, _answers_of(own, replace(_job_for(own, old, reference), new_file=promise))
    context.toolchain.require_runner(context.progress)

    ready = []
    for reference, cases in by_reference.items():
        answers = [made[reference, promises[reference, file]] for file in cases]
        eager = user_files.ready(*answers[0], old, Case(reference, Target(EAGER)))
        if eager.obstacle is not None:
            raise _unusable(old, eager.obstacle)
        checked = (
            user_files.ready(*held, file, case) for held, (file, case) in zip(answers, cases.items(), strict=True)
        )
        ready.append([replace(eager, id=eager.case.id(eager.reference.size), untried_in_python=False), *checked])
    return ready


def _job_for(context: ExportContext, old: UserFile, reference: Reference) -> OldFileJob:
    toolchain, facts = context.toolchain, old.facts
    size = reference.size or facts.size or DEFAULT_SIZE
    how = (
        user_files.unfit_for_the_machine(toolchain, old, reference.device)
        or device_and_inputs.other_inputs(facts, reference, size)
        or calling.as_it_asks(facts, reference.device)
    )
    if isinstance(how, Failure):
        raise _unusable(old, how)
    how = user_files.with_its_runtime(toolchain, how, facts)
    if facts.weights is not WeightsPlace.INSIDE:
        raise UsageError(f"{old.path} loads without its weights, and cannot stand in for the model. Use --pairs.")
    (folder := context.store.reference_folder(reference)).mkdir(parents=True)
    return OldFileJob(
        reference, str(folder), replace(old, path=str(Path(old.path).absolute())), how, context.threads_each(1)
    )


def _answers_of(context: ExportContext, job: OldFileJob) -> ReferenceManifest:
    old, size = (
        replace(job.file, path=job.reference.model.spec),
        job.reference.size or job.file.facts.size or DEFAULT_SIZE,
    )
    with context.progress.step(old.path):
        answer = _with_its_own_check(context.toolchain, job)
    if not isinstance(answer, Failure):
        return ReferenceManifest("", answer.facts.size, answer.facts)
    if answer.cause is Cause.USAGE:
        raise _unusable(old, answer)
    return ReferenceManifest("", size, None, answer)


def _with_its_own_check(toolchain: Toolchain, job: OldFileJob) -> StandInAnswer | Failure:
    """A file that takes any input on trust would answer the wrong one with wrong numbers."""
    format = FORMATS[job.file.format]
    settings = toolchain.loader_settings if format.python_loader else {}
    if (check := format.input_check) is not None:
        answer = toolchain.workers.call(job, StandInAnswer, environment={**settings, check.variable: "1"})
        if not isinstance(answer, Failure):
            return answer
        if (refusal := check.refusal(answer)) is not None:
            return refusal
    return toolchain.workers.call(job, StandInAnswer, environment=settings)


def _unusable(old: UserFile, failure: Failure) -> UsageError:
    return UsageError(f"{old.path}: {failure.reason} {failure.remedy or ''}".strip())


def against_pairs(context: ExportContext, files: Sequence[UserFile], request: Request) -> list[list[Evidence]]:
    """By reference. There is no eager among them."""
    model, toolchain, flags = request.models[0], context.toolchain, request.flags
    _refuse(
        request,
        (*_OF_MODEL_CODE, "inputs", "dynamic", "validation", *_OF_IMAGES),
        f"{model.spec} holds all the inputs and answers",
    )
    files = user_files.inspect_files(context, files, model)
    folder = toolchain.workers.scratch()
    pairs = _read_pairs(toolchain, model, folder, request)
    batch, size = pairs.batch, pairs.facts.size
    if flags.batch not in (None, (batch,)) or flags.size not in (None, (size,)):
        raise UsageError(f"The first pair has batch {batch} at {size_text(size)}. Leave out --batch and --size.")
    toolchain.require_runner(context.progress)
    if pairs.keeps_inputs_precision:
        files = [_as_it_was_shipped(file, pairs) for file in files]
    manifest, every = ReferenceManifest("", size, pairs.facts), [file.facts for file in files]
    by_reference: dict[Reference, list[Evidence]] = {}
    for file in files:
        for case in _cases_on_pairs(
            toolchain, file, device_and_inputs.with_the_others(file.facts, every), request, pairs
        ):
            if not (place := context.store.reference_folder(case.reference)).exists():
                place.parent.mkdir(exist_ok=True)
                place.symlink_to(folder)
            by_reference.setdefault(case.reference, []).append(user_files.ready(context, manifest, file, case))
    return list(by_reference.values())


def _as_it_was_shipped(file: UserFile, pairs: StandInAnswer) -> UserFile:
    """A precision that a file shows by its weights alone need not be that of its inputs."""
    keeps_it = file.facts.inputs is not None and file.facts.precision is not pairs.lowered_to
    return file if keeps_it else replace(file, facts=replace(file.facts, precision=None))


def _cases_on_pairs(
    toolchain: Toolchain, file: UserFile, facts: FileFacts, request: Request, pairs: StandInAnswer
) -> list[Case]:
    """The pairs count as the user's images, on which a budget is judged. A flag's budget replaces a shipped one."""
    told = replace(
        request.flags,
        precision=(pairs.precision,),
        batch=(pairs.batch,),
        size=(pairs.facts.size,),
        inputs=(request.models[0].spec,),
    )
    return [
        replace(
            case,
            reference=replace(case.reference, inputs=()),
            budget=case.budget or pairs.budget,
            lowered_to=pairs.lowered_to,
        )
        for case in user_files.cases_of(toolchain, file, facts, replace(request, flags=told))
    ]


def _read_pairs(toolchain: Toolchain, model: Model, folder: Path, request: Request) -> StandInAnswer:
    precision, *others = request.flags.precision or (None,)
    if others:
        raise UsageError(f"The pairs in {model.spec} have one precision. Leave out --precision.")
    answer = toolchain.workers.call(PairsJob(model.spec, str(folder), precision), StandInAnswer)
    if isinstance(answer, Failure):
        cause = "" if answer.cause is Cause.USAGE else f"{model.spec} cannot be read as pairs: "
        raise UsageError(f"{cause}{answer.reason} {answer.remedy or ''}".strip())
    return answer


def _refuse(request: Request, keys: Sequence[str], why: str) -> None:
    """A flag that changed nothing would pass for one that was obeyed."""
    said = [request.flags]
    if request.suite is not None:
        own = (table for model, table in request.suite.models if model.spec == request.models[0].spec)
        said += [request.suite.top, *own]
    if key := next((key for key in keys for each in said if getattr(each, key)), None):
        raise UsageError(f"--{key.replace('_', '-')} cannot be used here, because {why}. Leave it out.")
