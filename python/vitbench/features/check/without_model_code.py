"""Prepares users' files to be checked against an older file or against saved pairs, with no model code."""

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

_MODEL_CODE_FLAGS = ("pretrained", "weights", "weights_key", "submodule", "output", "model_kwargs", "preprocessing")
_IMAGE_FLAGS = ("mean", "std", "crop_pct", "crop_mode", "interpolation")


def against_old_file(context: ExportContext, files: Sequence[UserFile], request: Request) -> list[list[Evidence]]:
    """Returns the prepared cases, grouped by reference. The old file comes first in each group, in eager's place."""
    model = request.models[0]
    _refuse_flags(request, _MODEL_CODE_FLAGS, f"{model.spec} is a file and not the model's code")
    if same := next((file for file in files if Path(file.path).samefile(model.spec)), None):
        raise UsageError(f"{same.path} would be held against itself, which cannot fail. Give --model the older file.")
    old, *files = user_files.inspect_files(context, [recognise(model.spec, request.runtime), *files], model)
    all_facts = [file.facts for file in (old, *files)]
    by_reference: dict[Reference, dict[UserFile, Case]] = {}
    for file in files:
        facts = device_and_inputs.with_old_file_inputs(
            device_and_inputs.fill_from_other_files(file.facts, all_facts), old.facts
        )
        for case in user_files.cases_of(context.toolchain, file, facts, request):
            by_reference.setdefault(case.reference, {})[file] = case
    promises = {
        (reference, file): promise_of(file.facts, reference) if Declared(old.facts.shapes).is_free else None
        for reference, cases in by_reference.items()
        for file in cases
    }
    needed = dict.fromkeys((reference, promise) for (reference, _), promise in promises.items())
    context.progress.phase("Running the older file, for the answers to check against", len(needed))
    prepared = {}
    for reference, promise in needed:
        scratch = replace(context, store=ArtifactStore(context.toolchain.workers.scratch() / "references"))
        prepared[reference, promise] = (
            scratch,
            _run_old_file(scratch, replace(_job_for(scratch, old, reference), new_file=promise)),
        )
    context.toolchain.require_runner(context.progress)

    ready = []
    for reference, cases in by_reference.items():
        answers = [prepared[reference, promises[reference, file]] for file in cases]
        eager = user_files.ready(*answers[0], old, Case(reference, Target(EAGER)))
        if eager.obstacle is not None:
            raise _unusable(old, eager.obstacle)
        checked = (
            user_files.ready(*answer, file, case) for answer, (file, case) in zip(answers, cases.items(), strict=True)
        )
        ready.append([replace(eager, id=eager.case.id(eager.reference.size), untried_in_python=False), *checked])
    return ready


def _job_for(context: ExportContext, old: UserFile, reference: Reference) -> OldFileJob:
    """Returns the job that makes a reference from the old file, or raises if that file cannot serve as one."""
    toolchain, facts = context.toolchain, old.facts
    size = reference.size or facts.size or DEFAULT_SIZE
    call_setup = (
        user_files.unfit_for_the_machine(toolchain, old, reference.device)
        or device_and_inputs.other_inputs(facts, reference, size)
        or calling.calling_from_file(facts, reference.device)
    )
    if isinstance(call_setup, Failure):
        raise _unusable(old, call_setup)
    call_setup = user_files.with_its_runtime(toolchain, call_setup, facts)
    if facts.weights is not WeightsPlace.INSIDE:
        raise UsageError(f"{old.path} loads without its weights, and cannot stand in for the model. Use --pairs.")
    (folder := context.store.reference_folder(reference)).mkdir(parents=True)
    return OldFileJob(
        reference, str(folder), replace(old, path=str(Path(old.path).absolute())), call_setup, context.threads_each(1)
    )


def _run_old_file(context: ExportContext, job: OldFileJob) -> ReferenceManifest:
    """Runs the old file, and returns the manifest of the reference made from its answers."""
    old, size = (
        replace(job.file, path=job.reference.model.spec),
        job.reference.size or job.file.facts.size or DEFAULT_SIZE,
    )
    with context.progress.step(old.path):
        answer = _call_with_input_check(context.toolchain, job)
    if not isinstance(answer, Failure):
        return ReferenceManifest("", answer.facts.size, answer.facts)
    if answer.cause is Cause.USAGE:
        raise _unusable(old, answer)
    return ReferenceManifest("", size, None, answer)


def _call_with_input_check(toolchain: Toolchain, job: OldFileJob) -> StandInAnswer | Failure:
    """Runs the job with the format's input check on, since a file without it answers bad inputs with wrong numbers.

    If the job fails for another reason than a refused input, it runs again without the check.
    """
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
    """Returns the cases prepared for a check against saved pairs, grouped by reference. None of them is eager."""
    model, toolchain, flags = request.models[0], context.toolchain, request.flags
    _refuse_flags(
        request,
        (*_MODEL_CODE_FLAGS, "inputs", "dynamic", "validation", *_IMAGE_FLAGS),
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
        files = [_drop_inferred_precision(file, pairs) for file in files]
    manifest, all_facts = ReferenceManifest("", size, pairs.facts), [file.facts for file in files]
    by_reference: dict[Reference, list[Evidence]] = {}
    for file in files:
        for case in _cases_on_pairs(
            toolchain, file, device_and_inputs.fill_from_other_files(file.facts, all_facts), request, pairs
        ):
            if not (link := context.store.reference_folder(case.reference)).exists():
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(folder)
            by_reference.setdefault(case.reference, []).append(user_files.ready(context, manifest, file, case))
    return list(by_reference.values())


def _drop_inferred_precision(file: UserFile, pairs: StandInAnswer) -> UserFile:
    """Clears a precision that the file shows only by its weights, since its inputs may have another."""
    keeps_it = file.facts.inputs is not None and file.facts.precision is not pairs.lowered_to
    return file if keeps_it else replace(file, facts=replace(file.facts, precision=None))


def _cases_on_pairs(
    toolchain: Toolchain, file: UserFile, facts: FileFacts, request: Request, pairs: StandInAnswer
) -> list[Case]:
    """Returns the file's cases, with the precision, batch and size of the pairs.

    The pairs count as the user's images, on which a budget is judged. A flag's budget replaces a shipped one.
    """
    flags = replace(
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
        for case in user_files.cases_of(toolchain, file, facts, replace(request, flags=flags))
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


def _refuse_flags(request: Request, keys: Sequence[str], why: str) -> None:
    """Raises if the flags or the suite set any of `keys`, so that an ignored flag does not seem to be obeyed."""
    settings = [request.flags]
    if request.suite is not None:
        model_tables = (table for model, table in request.suite.models if model.spec == request.models[0].spec)
        settings += [request.suite.top, *model_tables]
    if key := next((key for key in keys for table in settings if getattr(table, key)), None):
        raise UsageError(f"--{key.replace('_', '-')} cannot be used here, because {why}. Leave it out.")
