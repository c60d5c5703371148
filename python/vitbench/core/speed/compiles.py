"""Reports the compilation that a format with no file did while its launches ran."""

from collections.abc import Sequence

from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Observation, Stage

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
