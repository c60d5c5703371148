"""Findings for what failed: eager, an export, or a launch."""

from vitbench.core.findings.blame import TORCHS_FAULT, is_torch_bug, is_vitbench_bug
from vitbench.core.findings.decision import Decision
from vitbench.formats import FORMATS
from vitbench.records.errors import Cause, Failure
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Observation, Stage
from vitbench.records.manifest import ArtifactManifest, Attempt, ReferenceManifest, Step
from vitbench.records.words import Verdict

_KINDS = {Cause.CRASHED: Kind.CRASHED, Cause.TIMED_OUT: Kind.TIMED_OUT}
_STEPS = {
    Step.EXPORT: "failed",
    Step.LOAD: "saved a file that fails in a fresh process",
    Step.PYTHON_LOAD: "saved a package that runs in C++, and fails under {loader} in a fresh Python",
}
_STAGES = {
    Stage.LOAD: "while loading",
    Stage.FIRST_CALLS: "in its first calls",
    Stage.WARM_UP: "in warm-up, after its first calls had run",
    Stage.REPLAY: "when it is replayed as a CUDA graph",
    Stage.TIMING: "while it was timed, after its first calls had run",
    Stage.LATER_CALLS: "in a later call, after its first calls had run",
    Stage.UNDER_LOAD: "when one caller keeps calling it",
    Stage.OTHER_SHAPES: "at a shape that --dynamic promises",
}
_MEND_EAGER = (
    "Exports are checked against eager, so none can be judged. If the model takes another input, give its --size, "
    "or an example with --inputs."
)
_OUR_FAULT = "The error leads to none of the model's lines, so it is a fault in vitbench. Please report it."
_CPP_ONLY = "The fault lies with torch's Python loader. Load it from C++ only, or use another torch release."


def unavailable(failure: Failure) -> Decision:
    finding = Finding(Kind.REMOVED_API, failure.reason, "Use another format, or an older torch.")
    return Decision(Verdict.UNAVAILABLE, [finding])


def not_judged(failure: Failure) -> Finding:
    return Finding(
        Kind.NOT_JUDGED, failure.reason, failure.remedy or "The file is not to blame. Remove that cause, and run again."
    )


def eager_finding(failure: Failure, when: str = "") -> Finding:
    message = f"The model fails in eager{f' {when}' if when else ''}: {failure}"
    hint = (
        "Otherwise the error is in the model's own code."
        if failure.where
        else "The error points to none of the model's lines."
    )
    return Finding(
        _KINDS.get(failure.cause, Kind.EAGER_FAILED), message, _eager_remedy(failure) or f"{_MEND_EAGER} {hint}"
    )


def _eager_remedy(failure: Failure) -> str | None:
    """Returns the remedy for a failure in eager. Those for exceptions are about exporters, so they are left out."""
    if is_torch_bug(failure):
        return "The fault is torch's, and the model need not change. Use another torch release."
    return None if failure.cause is Cause.RAISED else failure.remedy


def _known_remedy(failure: Failure) -> str | None:
    """Returns the failure's remedy, unless it is a bug in torch, which can give the same message as a model's error."""
    return TORCHS_FAULT if is_torch_bug(failure) else failure.remedy


def launch_finding(launch: Observation, failure: Failure, is_eager: bool, has_file: bool = True) -> Finding:
    when = _STAGES.get(launch.stage, "")
    if is_eager:
        return eager_finding(failure, when)
    kind = _KINDS.get(failure.cause, Kind.LOAD_FAILED if launch.stage is Stage.LOAD else Kind.CALL_FAILED)
    advice = "Do not ship this file. Export it another way" if has_file else "Rewrite that part, or use another format"
    remedy = _known_remedy(failure) or f"{advice}: `vitbench export --help` lists the formats."
    return Finding(kind, f"It fails {when}: {failure}", remedy)


def python_load_finding(failure: Failure, format: str) -> Finding:
    message = f"It runs in C++, and fails under {FORMATS[format].python_loader} in a fresh Python: {failure}"
    return Finding(Kind.LOAD_FAILED, message, _known_remedy(failure) or _CPP_ONLY)


def reference_outcome(manifest: ReferenceManifest) -> Decision:
    if manifest.failure is None:
        return Decision(Verdict.OK)
    if manifest.failure.cause.blameless:
        return Decision(None, [not_judged(manifest.failure)])
    if is_vitbench_bug(manifest.failure):
        message = f"vitbench failed while it prepared the answers: {manifest.failure}"
        return Decision(None, [Finding(Kind.NOT_JUDGED, message, _OUR_FAULT)])
    return Decision(Verdict.UNVERIFIABLE, [eager_finding(manifest.failure)])


def export_outcome(manifest: ArtifactManifest, format: str) -> Decision:
    """Decides how an export ended. `ok` means only that a file was saved, and ran."""
    failed = [(attempt, attempt.failure) for attempt in manifest.attempts if attempt.failure is not None]
    if manifest.file is not None:
        fallback = [_fallback(failed, str(manifest.route), format)] if failed else []
        return Decision(Verdict.OK, [*fallback, *manifest.findings])
    if failed[-1][1].cause.blameless:
        return Decision(None, [not_judged(failed[-1][1])])
    if all(failure.cause is Cause.UNAVAILABLE for _, failure in failed):
        return unavailable(failed[0][1])
    return Decision(Verdict.BROKEN, [_route_finding(manifest, *pair, format) for pair in failed])


def _describe_attempt(attempt: Attempt, failure: Failure, format: str) -> str:
    step = _STEPS[attempt.failed_step or Step.EXPORT].format(loader=FORMATS[format].python_loader)
    return f"{attempt.route} {step}: {failure}"


def _route_finding(manifest: ArtifactManifest, attempt: Attempt, failure: Failure, format: str) -> Finding:
    kind = _KINDS.get(failure.cause, Kind.EXPORT_FAILED if attempt.failed_step is Step.EXPORT else Kind.LOAD_FAILED)
    remedy = _known_remedy(failure) or _likely_remedy(attempt, failure, by_exporter=manifest.exporter is not None)
    return Finding(kind, _describe_attempt(attempt, failure, manifest.file_format or format), remedy)


def _likely_remedy(attempt: Attempt, failure: Failure, by_exporter: bool) -> str:
    """Suggests a remedy for a failed export. It blames the model only if the error points to one of its lines."""
    if attempt.failed_step is Step.PYTHON_LOAD:
        return _CPP_ONLY
    if by_exporter:
        return "Mend the exporter."
    if failure.where is not None:
        return "Rewrite that part of the model, or use another format."
    return "The error points to none of the model's lines. Try another format or another torch release."


def _fallback(failed: list[tuple[Attempt, Failure]], route: str, format: str) -> Finding:
    message = "\n".join([*(_describe_attempt(*pair, format) for pair in failed), f"The file comes from {route}."])
    known = _known_remedy(failed[0][1])
    return Finding(Kind.FALLBACK, message, f"Use {route} in your own export script." + (f" {known}" if known else ""))
