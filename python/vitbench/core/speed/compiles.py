"""What a format with no file spent on compiling, while its launches ran."""

from collections.abc import Sequence

from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Observation, Stage

_AT_THE_TIMED_INPUTS = (Stage.WARM_UP, Stage.TIMING)


def seconds_of(launch: Observation) -> float | None:
    """Until it had warmed up. A case's first launch finds none of its code in the compiler's cache."""
    early = [each.seconds for each in launch.compiles if each.stage in (Stage.FIRST_CALLS, Stage.WARM_UP)]
    return round(sum(early), 2) if early else None


def findings(launches: Sequence[Observation]) -> list[Finding]:
    counts = (sum(each.stage in _AT_THE_TIMED_INPUTS for each in launch.compiles) for launch in launches)
    if not (most := max(counts, default=0)):
        return []
    message = (
        f"It compiled {most} more time{'s' * (most > 1)} for inputs that it had already seen. No sample holds a "
        "compile. Past torch's limit on recompiles, that part of the model runs in eager, and is timed so."
    )
    remedy = "Run the model with TORCH_LOGS=recompiles to see what changes between calls, such as a counter."
    return [Finding(Kind.RECOMPILES, message, remedy)]
