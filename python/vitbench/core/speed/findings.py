"""Words the findings about a case's speed and about the memory that its calls take."""

import math
from collections.abc import Sequence

from vitbench.core.speed import ratios
from vitbench.core.speed.ratios import Speed
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.records.launch import Comparison, Grouping, Round
from vitbench.records.limits import (
    BETWEEN_RUNS,
    MAX_CALL_MEMORY_EXCESS_BYTES,
    MAX_CALL_MEMORY_FACTOR,
    MAX_UNUSABLE_TURNS,
    ONE_ROUND_ERROR_FACTOR,
)

_STOP_OTHER_WORK = "Stop that work, or keep a core free for vitbench."


def about_grouping(rounds: Sequence[Round]) -> list[Finding]:
    """Returns a finding if the launches could not all be alive at once."""
    if rounds[-1].one_process:
        message = (
            "The GPU is in exclusive-process mode, so the launches ran one by one and took no turns. "
            "Whatever the machine's speed did between them is in the speedup, which makes its interval wider: "
            "a slowdown of a few percent may not show."
        )
        remedy = "Give more --rounds, or have the card put in its default mode (`nvidia-smi -c DEFAULT`)."
        return [Finding(Kind.SPLIT_ROUND, message, remedy)]
    if (grouping := rounds[-1].grouping) is Grouping.TOGETHER:
        return []
    noise = " They took no turns, so the speedup is far noisier." if grouping is Grouping.ALONE else ""
    message = f"The launches did not fit in memory together, and were taken {grouping}.{noise}"
    return [Finding(Kind.SPLIT_ROUND, message, "Free some memory, or use a smaller batch.")]


def about_comparison(
    comparison: Comparison,
    measured: Speed | None,
    rounds: Sequence[Round],
    baseline: str = "eager",
    rule: str = "the margin",
) -> list[Finding]:
    """Returns a finding if the case is slower than its baseline, or if that is not settled.

    `baseline` names what it was timed against, and `rule` what set the limit.
    """
    where = f" at its largest shape, {comparison.shape}" if comparison.shape else ""
    if measured is None:
        return [_not_measured(comparison, rounds, baseline, where)]
    # The largest shape is dear to time, so it gets no more rounds once it looks right.
    if measured.cleared or (comparison.shape and measured.looks_right):
        return []
    needed = f"{math.exp(-measured.limit):.3f}× ({rule})"
    if measured.interval is None:
        spread = f"in one round, which may be off by {ONE_ROUND_ERROR_FACTOR - 1:.0%}"
    else:
        low, high = (math.exp(-end) for end in reversed(measured.interval))
        spread = f"{low:.3f} to {high:.3f}, over {measured.rounds} rounds"
    runs = f"It runs at {math.exp(-measured.log_ratio):.3f}× {baseline}'s speed{where} ({spread})"
    if measured.slow:
        remedy = measured.cause or "To accept it, give --margin or a suite's min_speedup."
        return [Finding(Kind.SLOWER, f"{runs}, and needs {needed}.", remedy)]
    why, remedy = _why_unsettled(measured, rounds)
    message = f"{runs}, which does not settle whether it reaches {needed}.{why}"
    if measured.is_too_uncertain:
        least = f"It may be slower than {math.exp(-measured.tolerated):.3f}×, so its speed has not been checked."
        return [not_checked(Kind.INCONCLUSIVE, "", f"{message}\n{least}", remedy)]
    return [Finding(Kind.INCONCLUSIVE, message, remedy)]


def _not_measured(comparison: Comparison, rounds: Sequence[Round], baseline: str, where: str) -> Finding:
    if any(launch.is_too_busy or other.is_too_busy for launch, other, _ in ratios.launch_pairs(rounds, comparison)):
        message = (
            f"The machine was too busy to time it against {baseline}{where}, so no ratio is given. "
            "Other work or a CPU quota kept it waiting for a core."
        )
        return not_checked(Kind.INCONCLUSIVE, "", message, _STOP_OTHER_WORK)
    message = f"It could not be timed beside {baseline}{where}, so its speed was not judged."
    return not_checked(Kind.INCONCLUSIVE, "", message, "See the other findings, or free some memory.")


def _why_unsettled(measured: Speed, rounds: Sequence[Round]) -> tuple[str, str]:
    """Returns a line to add to the message, and the remedy."""
    if measured.is_at_its_limit:
        why = f"\nIt lies within {BETWEEN_RUNS:.0%} of its limit, and a ratio moves that much from run to run."
        return why, "More rounds cannot settle it. Give another --margin."
    launches = [launch for rnd in rounds for together in rnd.groups for launch in together.values()]
    share = sum(launch.disturbed_turns for launch in launches) / max(1, sum(len(launch.turns) for launch in launches))
    if share < MAX_UNUSABLE_TURNS:
        return "", "Give more --rounds or --patience, or use a quieter machine."
    why = (
        f"\nThe machine is too busy to settle it: other work or a CPU quota took the core in {share:.0%} of the turns."
    )
    return why, _STOP_OTHER_WORK


def about_memory(call_bytes: int | None, eager_bytes: int | None, shape: str | None = None) -> list[Finding]:
    """Returns a finding if a call takes far more memory than eager's."""
    if call_bytes is None or eager_bytes is None:
        return []
    if call_bytes <= max(MAX_CALL_MEMORY_FACTOR * eager_bytes, eager_bytes + MAX_CALL_MEMORY_EXCESS_BYTES):
        return []
    message = (
        f"{f'At {shape}, a' if shape else 'A'} call adds {call_bytes / 1e6:,.0f} MB of memory, "
        f"where eager's adds {eager_bytes / 1e6:,.0f} MB."
    )
    remedy = "The usual cause is unfused attention, whose matrix is written out. `vitbench explain` looks for it."
    return [Finding(Kind.CALL_MEMORY, message, remedy)]
