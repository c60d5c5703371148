"""The rows of a result: each case's verdict, with its speed and its figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from vitbench.core.accuracy import judging as accuracy
from vitbench.core.checks.groups import speeds_of
from vitbench.core.checks.speed import decide_speeds
from vitbench.core.checks.verdicts import Judgement, judge, judge_so_far
from vitbench.core.findings.decision import Decision
from vitbench.core.load import judging as serving
from vitbench.core.speed import compiles, gpu, latency, startup
from vitbench.core.speed.findings import about_memory
from vitbench.core.speed.ratios import Speed
from vitbench.formats import FORMATS, RUNTIME
from vitbench.records import secrets
from vitbench.records.case import Preprocessing, Reference
from vitbench.records.checklist import CheckItem
from vitbench.records.evidence import Evidence, Group
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Comparison, Observation
from vitbench.records.result import CaseResult, Latency
from vitbench.records.sketch import Sketch
from vitbench.records.words import RIGHT_VERDICTS, Verdict


def rows_of(
    groups: Sequence[Group], slower: Mapping[str, Finding] | None = None, *, so_far: bool = False
) -> dict[str, CaseResult]:
    """Returns each case's row, by key. `slower` holds the cases that are slower than in earlier results.

    With `so_far`, the steps that have not been taken yet are left out. Such rows are never reported.
    """
    speeds = speeds_of(groups)
    return {
        key: _row(group, evidence, speeds, (slower or {}).get(key), judge_so_far if so_far else judge)
        for group in groups
        for key, evidence in group.cases.items()
    }


def _sketch_of(evidence: Evidence, eager: Evidence | None) -> Sketch | None:
    """Returns the case's sketch, unless it repeats eager's. They differ where a file declares more shapes."""
    sketch, eager_sketch = (case.facts.sketch if case and case.facts else None for case in (evidence, eager))
    return sketch if evidence.case.is_eager or sketch != eager_sketch else None


def _row(
    group: Group,
    evidence: Evidence,
    speeds: Mapping[Comparison, Speed],
    slower: Finding | None,
    judging: Callable[[Evidence, Evidence | None, Mapping[CheckItem, Decision]], Judgement],
) -> CaseResult:
    case, facts, export = evidence.case, evidence.facts, evidence.export
    eager = group.eager_of(evidence)
    judgement = judging(evidence, eager, decide_speeds(group, evidence, speeds, slower))
    verdict, findings = judgement.verdict, list(judgement.findings)
    if case.expected not in (None, verdict) and verdict in RIGHT_VERDICTS and case.expected is not Verdict.OK:
        message = f"The suite expects it to be {case.expected}, and it is {verdict}."
        findings.append(Finding(Kind.UNEXPECTED_PASS, message, "Take it out of `expect`, so that a relapse fails."))
    reference, first = case.reference, next(iter(evidence.launches), Observation())
    timing = _latency(group, evidence, speeds)
    findings += [gpu.not_captured(evidence.not_captured, True)] if evidence.not_captured and case.is_eager else []
    findings += compiles.findings(evidence.launches)
    findings += gpu.findings(timing) if timing else []
    if eager and eager.launches and verdict in RIGHT_VERDICTS:
        at_largest = [
            finding
            for large in (timing.largest if timing else ())
            for finding in about_memory(large.call_bytes, large.eager_call_bytes, large.shape)
        ]
        findings += at_largest or about_memory(first.call_bytes, eager.launches[0].call_bytes)
    return CaseResult(
        id=evidence.id,
        model=reference.model.spec,
        format=case.target.format,
        device=reference.device,
        precision=case.precision,
        batch=reference.batch,
        size=evidence.reference.size,
        verdict=verdict,
        route=(export.route if export else None) or case.target.route,
        pinned=case.target.route is not None,
        asked_by_name=case.asked_by_name,
        variant=reference.variant,
        options=_options(reference) or None,
        weights=facts.weights if facts else None,
        artifact=evidence.artifact,
        artifact_bytes=export.bytes if export else evidence.file_bytes,
        export_seconds=round(export.attempts[-1].seconds, 2) if export and export.route else None,
        peak_host_bytes=first.peak_host_bytes,
        peak_device_bytes=first.peak_device_bytes,
        load_us=first.load_us,
        first_call_us=first.checks[0].wall_us if first.checks else None,
        compile_seconds=compiles.seconds_of(first),
        calls_until_steady=first.calls_until_steady,
        startup_us=startup.startup_us(evidence),
        call_bytes=first.call_bytes,
        flops=facts.flops if facts else None,
        expected=case.expected,
        findings=secrets.concealed(tuple(findings), reference.model.kwargs),
        attempts=secrets.concealed(export.attempts, reference.model.kwargs) if export else (),
        parity=judgement.parity,
        latency=timing,
        sha256=evidence.sha256,
        serving=serving.figures(evidence),
        file_format=export.file_format if export else RUNTIME if case.target.format == RUNTIME else None,
        covers=judgement.covers,
        checks=judgement.checks,
        accuracy=accuracy.figures(evidence, group),
        images_chosen_on=len(evidence.made_with) or None,
        mix=export.mix if export else None,
        answers=_sketch_of(evidence, eager),
        eager_precision=reference.precision if case.lowered_to else None,
    )


def _latency(group: Group, evidence: Evidence, speeds: Mapping[Comparison, Speed]) -> Latency | None:
    if (facts := evidence.facts) is None:
        return None
    key, eager_key = evidence.key, eager.key if (eager := group.eager_of(evidence)) else None
    pairs = {pair.shape: pair for pair in group.comparisons if (pair.key, pair.baseline) == (key, eager_key)}
    speed = speeds.get(pairs.pop(None)) if pairs else None
    from_ratio_us = latency.latency_from_ratio_us(group, key, speeds)
    timing = latency.latency_of(key, eager_key, group.rounds, speed, facts.images, facts.flops, from_ratio_us)
    # Eager has no comparison of its own there, and so is paired with itself.
    at_largest = [pairs.get(shape, Comparison(key, key, 0, shape=shape)) for shape in evidence.largest_shapes]
    largest = tuple(
        filter(None, (latency.at_largest_shape(group.rounds, pair, speeds.get(pair)) for pair in at_largest))
    )
    settings = FORMATS[evidence.file_format].timed_with.format(threads=group.rounds[0].threads) if timing else None
    return timing and replace(timing, largest=largest, settings=settings)


def _options(reference: Reference) -> str:
    """Lists in words the options that the digest in the case's id stands for."""
    model, dynamic = reference.model, reference.dynamic
    parts = [secrets.shown(key, value) for key, value in model.kwargs]
    parts += [f"weights {model.weights}"] if model.weights else []
    parts += [f"weights key {model.weights_key}"] if model.weights_key else []
    parts += [f"submodule {model.submodule}"] if model.submodule else []
    parts += [f"output {','.join(model.outputs)}"] if model.outputs else []
    parts += ["dynamic batch {}:{}".format(*dynamic.batch)] if dynamic.batch else []
    parts += (
        ["dynamic size" + (" {}:{}".format(*dynamic.size_range) if dynamic.size_range else "")] if dynamic.size else []
    )
    parts += _preprocessing_in_words(model.preprocessing) if model.preprocessing else []
    parts += [f"inputs {' '.join(reference.inputs)}"] if reference.inputs else []
    return ", ".join(parts)


def _preprocessing_in_words(settings: Preprocessing) -> list[str]:
    numbers = {"mean": settings.mean, "std": settings.std, "crop-pct": settings.crop_pct and (settings.crop_pct,)}
    words = [f"{name} {' '.join(f'{number:g}' for number in values)}" for name, values in numbers.items() if values]
    return [
        *words,
        *filter(None, [settings.crop_mode, settings.interpolation]),
        *["the library's preprocessing"] * settings.library,
    ]
