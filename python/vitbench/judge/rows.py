"""A reference's rows in the result: each case's verdict, with its speed and its figures."""

from collections.abc import Mapping, Sequence

from vitbench.judge import gpu, latency
from vitbench.judge.speed import Speed
from vitbench.judge.verdicts import rule_on
from vitbench.records.case import Reference
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import LaunchRecord, Round
from vitbench.records.result import CaseResult
from vitbench.records.words import Verdict


def rows_of(cases: Sequence[Evidence], rounds: Sequence[Round], speeds: Mapping[str, Speed]) -> list[CaseResult]:
    """Eager comes first among the cases. `speeds` are those against eager, by id."""
    eager = cases[0]
    return [_row(evidence, eager, rounds, speeds.get(evidence.id)) for evidence in cases]


def _row(evidence: Evidence, eager: Evidence, rounds: Sequence[Round], speed: Speed | None) -> CaseResult:
    case, survey, export = evidence.case, evidence.reference.survey, evidence.export
    ruling = rule_on(evidence, eager)
    verdict, findings = ruling.verdict, list(ruling.findings)
    if verdict is Verdict.OK and rounds and not case.is_eager:
        findings = [*latency.speed_findings(speed, rounds, case.min_speedup), *findings]
        verdict = Verdict.SLOW if speed and speed.slow else verdict
    if (
        case.expected not in (None, verdict)
        and verdict in (Verdict.OK, Verdict.SLOW)
        and case.expected is not Verdict.OK
    ):
        message = f"The suite expects it to be {case.expected}, and it is {verdict}."
        findings.append(Finding(Kind.UNEXPECTED_PASS, message, "Take it out of `expect`, so that a relapse fails."))
    reference, first = case.reference, next(iter(evidence.launches), LaunchRecord())
    timing = latency.latency_of(evidence.id, eager.id, rounds, speed, survey.images, survey.flops) if survey else None
    findings += [gpu.not_captured(evidence.not_captured, case.is_eager)] if evidence.not_captured else []
    findings += gpu.findings(timing) if timing else []
    findings += survey.findings if survey else ()
    return CaseResult(
        id=evidence.id,
        model=reference.model.spec,
        format=case.target.format,
        device=reference.device,
        precision=reference.precision,
        batch=reference.batch,
        size=evidence.reference.size,
        verdict=verdict,
        route=(export.route if export else None) or case.target.route,
        pinned=case.target.route is not None,
        asked_by_name=case.asked_by_name,
        variant=reference.variant,
        options=_options(reference) or None,
        weights=survey.weights if survey else None,
        artifact=evidence.artifact,
        artifact_bytes=export.stamp.bytes if export and export.stamp else None,
        export_seconds=round(export.attempts[-1].seconds, 2) if export and export.route else None,
        peak_host_bytes=first.peak_host_bytes,
        peak_device_bytes=first.peak_device_bytes,
        load_us=first.load_us,
        first_call_us=first.checks[0].wall_us if first.checks else None,
        calls_until_steady=first.calls_until_steady,
        flops=survey.flops if survey else None,
        expected=case.expected,
        findings=tuple(findings),
        attempts=export.attempts if export else (),
        parity=ruling.parity,
        latency=timing,
        sha256=evidence.sha256,
    )


def _options(reference: Reference) -> str:
    """What the digest in the id stands for."""
    model, dynamic = reference.model, reference.dynamic
    said = [f"{key}={value}" for key, value in model.kwargs]
    said += [f"weights {model.weights}"] if model.weights else []
    said += [f"weights key {model.weights_key}"] if model.weights_key else []
    said += [f"submodule {model.submodule}"] if model.submodule else []
    said += [f"output {','.join(model.outputs)}"] if model.outputs else []
    said += ["dynamic batch {}:{}".format(*dynamic.batch)] if dynamic.batch else []
    said += (
        ["dynamic size" + (" {}:{}".format(*dynamic.size_range) if dynamic.size_range else "")] if dynamic.size else []
    )
    said += [f"inputs {' '.join(reference.inputs)}"] if reference.inputs else []
    return ", ".join(said)
