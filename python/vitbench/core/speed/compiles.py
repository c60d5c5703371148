"""Reports the compilation that a format with no file did while its launches ran."""

import statistics
from collections.abc import Sequence

from vitbench.records.answers import Answers, Varies
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Observation, Stage
from vitbench.records.limits import COMPILES_NEAR_TORCHS_LIMIT, MAX_COMPILED_SHAPES

_AT_THE_TIMED_INPUTS = (Stage.WARM_UP, Stage.TIMING)


def seconds_of(launch: Observation) -> float | None:
    """Returns the seconds spent compiling up to the end of warm-up. A case's first launch has a cold cache."""
    early = [event.seconds for event in launch.compiles if event.stage in (Stage.FIRST_CALLS, Stage.WARM_UP)]
    return round(sum(early), 2) if early else None


def findings(launches: Sequence[Observation]) -> list[Finding]:
    counts = (sum(event.stage in _AT_THE_TIMED_INPUTS for event in launch.compiles) for launch in launches)
    if not (most := max(counts, default=0)):
        return []
    message = (
        f"It compiled {most} more time{'s' * (most > 1)} for inputs that it had already seen. No sample holds a "
        "compile. Past torch's limit on recompiles, that part of the model runs in eager, and is timed so."
    )
    remedy = "Run the model with TORCH_LOGS=recompiles to see what changes between calls, such as a counter."
    return [Finding(Kind.RECOMPILES, message, remedy)]


def at_each_shape(launches: Sequence[Observation], answers: Answers) -> Finding | None:
    """Returns a finding if most new shapes needed a compile of their own, so that serving a new one takes seconds."""
    seconds: dict[object, float] = {}
    for event in launches[0].compiles if launches else ():
        probe = answers.probes[event.probe or 0]
        if event.stage is Stage.OTHER_SHAPES and probe.varies is Varies.SHAPE:
            seconds[probe.label] = seconds.get(probe.label, 0) + event.seconds
    shapes = {probe.label for probe in answers.probes if probe.varies is Varies.SHAPE}
    if len(seconds) <= max(MAX_COMPILED_SHAPES, min(len(shapes) / 2, COMPILES_NEAR_TORCHS_LIMIT)):
        return None
    message = (
        f"It compiled again for {len(seconds)} of the {len(shapes)} other shapes that it was tried at, "
        f"which cost {statistics.median(seconds.values()):.1f} s each. So each new shape is slow the first time, "
        "and past torch's limit on recompiles it runs in eager."
    )
    remedy = "Run the model with TORCH_LOGS=recompiles to see what fixes the shape, such as a table cached by size."
    return Finding(Kind.RECOMPILES, message, remedy)
