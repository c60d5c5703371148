"""EVIDENCE.md: what a shipped file is, and what is known of it."""

import shlex
from collections.abc import Iterable, Iterator

from vitbench.core.accuracy import report as accuracy
from vitbench.core.presenting import details, mixed_precision, wording
from vitbench.core.presenting.markdown_text import as_table, as_text
from vitbench.features.ship.records import (
    CMAKE_LISTS,
    CPP_EXAMPLE,
    LABELS,
    LOAD_SCRIPT,
    PAIRS,
    PREDICT_SCRIPT,
    PREPROCESSING,
    Shipment,
)
from vitbench.formats import FORMATS
from vitbench.formats.standalone import cpp_model_of
from vitbench.records.answers import Varies
from vitbench.records.finding import Finding, Kind
from vitbench.records.result import CaseResult
from vitbench.records.words import Precision, Weights


def render(shipment: Shipment) -> str:
    parts = (
        _identity,
        _requirements,
        _checked_on,
        _waivers,
        _error_and_speed,
        _hazards,
        _under_load,
        _other_findings,
        _repeat_commands,
    )
    return "\n\n".join(block for part in parts for block in part(shipment)) + "\n"


def needs_in_words(shipment: Shipment) -> str:
    return (
        f"The file loads only where {', '.join(shipment.needs)} can be imported. "
        "For one that stands alone, ship another route or format."
    )


def _identity(shipment: Shipment) -> Iterator[str]:
    result, case = shipment.result, shipment.cases[0]
    yield f"# Evidence for {as_text(shipment.file)}"
    yield as_text(
        f"This is {case.model} as {shipment.loadable.format}, made by {case.route}. "
        f"vitbench {result.environment.vitbench} checked it at {result.created}."
    )
    rows = [[name, f"{stamp.bytes:,}", stamp.sha256] for name, stamp in shipment.stamps.items()]
    yield as_table(["file", "bytes", "SHA-256"], rows)


def _requirements(shipment: Shipment) -> Iterator[str]:
    environment, hardware, case = shipment.result.environment, shipment.hardware, shipment.cases[0]
    lines = [f"It was exported with torch {shipment.exported_with}, and checked with torch {environment.torch}."]
    format = FORMATS[shipment.loadable.format]
    lines += filter(None, [format.tied_to])
    if versions := [f"{name} {version}" for name, version in environment.libraries.items() if name in format.needs]:
        lines.append(f"It was checked with {' and '.join(versions)}.")
    if case.device == "cpu":
        lines.append(f"It runs on the CPU, and was checked on: {environment.cpu}.")
    else:
        tf32 = "on" if case.precision is Precision.TF32 else "off"
        lines.append(
            f"It runs on {case.device}, and was checked on: {environment.device_name}, with CUDA {environment.cuda}, "
            f"driver {environment.driver} and TF32 {tf32}."
        )
    if hardware is None:
        lines.append("It holds no machine code, and is tied to no instruction set.")
    else:
        lines.append(f"It needs a CPU with these instruction sets: {', '.join(hardware.cpu_features)}.")
        lines += [f"It needs a GPU of CUDA capability {hardware.cuda_capability}."] if hardware.cuda_capability else []
    lines.append(
        needs_in_words(shipment) if shipment.needs else f"{LOAD_SCRIPT} ran without vitbench and the model's library."
    )
    yield "## What it is tied to"
    yield _bullet_list(lines)


def _checked_on(shipment: Shipment) -> Iterator[str]:
    """Yields the Markdown section on the inputs that the file was checked on, and the arguments that it accepts."""
    facts = shipment.loadable.model.facts
    packed, answers = shipment.packed, facts.answers
    real = len([name for probe in answers.probes if probe.varies is Varies.USERS for name in probe.user_images if name])
    real -= shipment.cases[0].images_chosen_on or 0  # The images that it was tuned on did not judge it.
    lines = [
        f"It was right on {len(answers.probes)} calls{f', with {real} images of your own among them' if real else ''}.",
        f"That covers: {', '.join(answers.covers)}.",
        f"{PAIRS} holds {len(packed.labels)} calls with their answers: {', '.join(dict.fromkeys(packed.labels))}.",
        "Your own inputs are among those."
        if packed.holds_users_inputs
        else "vitbench drew all of those images: none is a real one.",
        *(["An output is so large that it holds only a regular sample of its values."] if packed.is_sampled else []),
        *(["The weights are seeded, and not trained."] if facts.weights is Weights.SEEDED else []),
    ]
    names = [output.name for output in answers.outputs]
    returns = f"It returns a dict of {', '.join(names)}." if len(names) > 1 else "It returns one tensor."
    yield "## What it was checked on"
    yield _bullet_list(lines)
    yield as_text(f"load() raises ValueError for any arguments but these. {returns}")
    yield _bullet_list(packed.guards.in_words)
    if packed.preprocessing:
        yield as_text(f"{PREPROCESSING} says how an image becomes such a tensor: resize, crop, scale, mean and std.")
    else:
        yield as_text(f"There is no {PREPROCESSING}. {packed.why_no_preprocessing}")
    if shipment.why_no_predict_script is None:
        yield as_text(
            f"{PREDICT_SCRIPT} gave the pixels of the model's own preprocessing, and the right answers to them, for "
            "drawn image files that were wide, tall, small, rotated by EXIF, grey, in a palette and transparent."
        )
    if packed.labels_of_classes:
        yield as_text(f"{LABELS} names the classes, in order.")


def _waivers(shipment: Shipment) -> Iterator[str]:
    if waived := [finding for finding in _findings(shipment, Kind) if finding.waived]:
        yield "## What was waived, and so not checked"
        yield from map(_format_finding, waived)


def _error_and_speed(shipment: Shipment) -> Iterator[str]:
    yield "## Error and speed"
    yield "An error is the RMS difference from the model in float64, in the worst image, over the output's RMS value."
    for cases in wording.by_reference(shipment.result.cases):
        yield as_text(wording.heading(cases[0], shipment.result.environment))
        yield as_table(wording.COLUMNS, [wording.cells(case) for case in cases])
        if scored := accuracy.table(cases):
            yield as_table(scored[0], scored[1:])
            yield from map(as_text, accuracy.notes(cases))
        if chosen := mixed_precision.table(cases):
            yield as_table(chosen[0], chosen[1:])
            yield from map(as_text, mixed_precision.notes(cases))
        if more := details.table(cases):
            yield as_table(more[0], more[1:])
            yield from map(as_text, details.notes(cases))
    timed = all(case.latency for case in shipment.cases)
    yield as_text(f"{wording.setting(shipment.result.environment)}.{'' if timed else ' It was not timed.'}")
    yield from map(_format_finding, _findings(shipment, [Kind.LOSSY]))


def _hazards(shipment: Shipment) -> Iterator[str]:
    tried = ", ".join(hazard.label for hazard in shipment.loadable.model.facts.answers.hazards)
    yield "## Hazards"
    if findings := _findings(shipment, [Kind.HAZARD]):
        yield "These are of the bare file. load() mends a layout, and refuses another shape or dtype."
        yield from map(_format_finding, findings)
    elif tried:
        yield as_text(f"None was found. The bare file was tried on: {tried}.")
    else:
        yield "It was not tried on inputs that it was not exported for."


def _under_load(shipment: Shipment) -> Iterator[str]:
    yield "## Under load"
    lines = [line for case in shipment.cases if (line := _describe_serving(case))]
    yield (
        _bullet_list(lines)
        if lines
        else "It was not tried under load. To try it, ship with `--callers N --soak SECONDS`."
    )


def _describe_serving(case: CaseResult) -> str | None:
    if (serving := case.serving) is None:
        return None
    figures = [
        "their answers were not checked" if serving.wrong_calls is None else f"{serving.wrong_calls:,} were wrong",
        serving.images_per_second and f"{serving.images_per_second:,.1f} images/s",
        serving.p99_us and f"p99 {wording.duration(serving.p99_us)}",
        "the growth of memory was not measured"
        if serving.growth_bytes_per_call is None
        else f"memory grew by {serving.growth_bytes_per_call:,.0f} bytes a call",
    ]
    calls = f"At batch {case.batch}, {serving.callers} caller(s) made {serving.calls:,} calls"
    return f"{calls}: {'; '.join(str(figure) for figure in figures if figure)}."


def _other_findings(shipment: Shipment) -> Iterator[str]:
    if findings := [item for item in _findings(shipment, set(Kind) - {Kind.HAZARD, Kind.LOSSY}) if not item.waived]:
        yield "## Other findings"
        yield from map(_format_finding, findings)


def _repeat_commands(shipment: Shipment) -> Iterator[str]:
    case = shipment.cases[0]
    file = f"./{shipment.file}" if shipment.file.startswith("-") else shipment.file
    loader = f" --runtime {LOAD_SCRIPT}:runtime" if shipment.loadable.calling.runtime else ""
    needed = (item for item in _findings(shipment, Kind) if item.waived or item.kind == Kind.LOSSY_BY_DEFAULT)
    waivers = ",".join(dict.fromkeys(item.waiver or str(item.kind) for item in needed))
    allow = f" --allow {shlex.quote(waivers)}" if waivers else ""
    lines = [
        f"python {LOAD_SCRIPT}  # The checksums, and each answer's error. It does not need vitbench.",
        f"vitbench check {shlex.quote(file)} --pairs {PAIRS} --device {case.device}{loader}{allow}  # With a timing.",
    ]
    if cpp_model_of(shipment.loadable.format):
        lines.append(f"cmake -B build && cmake --build build && build/example  # {CPP_EXAMPLE}, by {CMAKE_LISTS}.")
    yield "## Repeat the check on the target machine"
    # The block is indented and not fenced, so that no text in it can end it.
    yield "\n".join(f"    {line}" for command in lines for line in command.splitlines())


def _findings(shipment: Shipment, kinds: Iterable[str]) -> list[Finding]:
    wanted = set(map(str, kinds))
    return list({finding: None for case in shipment.cases for finding in case.findings if str(finding.kind) in wanted})


def _format_finding(finding: Finding) -> str:
    lines = [*finding.message.splitlines(), *([f"→ {finding.remedy}"] if finding.remedy else [])]
    return "  \n".join([f"**{as_text(str(finding.kind))}**", *map(as_text, lines)])


def _bullet_list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {as_text(line)}" for line in lines)
