"""A round: fresh launches that are alive together, and take turns on the same cores."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from vitbench.core.launching.sensors import Card
from vitbench.records.errors import Cause
from vitbench.records.launch import Grouping, Observation, OtherShape, Purpose, Round, Samples, Turn
from vitbench.records.limits import MAX_BUSY_SHARE, MAX_UNUSABLE_TURNS, MAX_WAITING_SHARE
from vitbench.system import scheduler
from vitbench.system.parallel import in_parallel

_LONG_CALL_US = 20_000
_TRIAL = Turn(dropped_calls=0, least_calls=1, least_us=_LONG_CALL_US)
_SHORT_CALLS = Turn(dropped_calls=1, least_calls=2, least_us=10_000)
_LONG_CALL = Turn(dropped_calls=0, least_calls=1, least_us=0)
_DEVICE_TIME = Turn(dropped_calls=1, least_calls=5, least_us=0, purpose=Purpose.DEVICE)
_ENERGY = Turn(dropped_calls=0, least_calls=1, least_us=600_000, purpose=Purpose.ENERGY)
_MEMORY = Turn(dropped_calls=0, least_calls=1, least_us=0, purpose=Purpose.MEMORY)
_MOST_RETAKES = 2
_OTHER_SHAPE_US = 1_000_000
_LEAST_TURNS, _MOST_TURNS, _TURNS_US = 12, 40, 5_000_000


class TurnTaker(Protocol):
    seen: Observation

    def wait_until_started(self) -> None: ...
    def wait_until_warm(self) -> None: ...
    def pin(self, cores: Sequence[int]) -> None: ...
    def take(self, turn: Turn) -> Samples | None: ...
    def run_remaining_checks(self) -> None: ...
    def finish(self) -> Observation: ...
    def close(self) -> None: ...


Starters = Mapping[str, Callable[[], TurnTaker]]
"""For each case's key, the function that starts its launch."""
Shapes = Mapping[str, Sequence[OtherShape]]
"""For each case's key, the other shapes at which it is timed."""


@dataclass(frozen=True)
class RoundSetup:
    threads: int
    all_cores: Sequence[int]
    exclusively: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    """The lock that is held during the turns, so that no other run is timed at once."""
    card: Card | None = None
    """The GPU, if the launches run on one."""
    number: int = 0
    """How many rounds came before this one."""
    one_process: bool = False
    """Whether the GPU accepts only one process at a time."""
    shapes: Shapes = field(default_factory=dict)
    quiet_cores: Callable[[int, Sequence[int]], Sequence[int]] = scheduler.quiet_cores
    """Picks the cores on which the turns are taken."""

    @property
    def is_first(self) -> bool:
        """Whether this is the first round, which measures start-up times and energy."""
        return self.number == 0

    @property
    def loads_one_by_one(self) -> bool:
        """Whether launches load in turn, since sharing a GPU would distort their load and first-call times."""
        return self.card is not None and self.is_first


def take_round(starters: Starters, pairs: Sequence[tuple[str, str]], setup: RoundSetup, grouping: Grouping) -> Round:
    """Runs one round, and retries with fewer launches at once if memory runs out. `pairs` are the keys to compare."""
    if setup.one_process and len(starters) > 1:
        return Round((_one_by_one(starters, setup),), Grouping.ALONE, one_process=True)
    if grouping is Grouping.TOGETHER or not pairs:
        groups = [_take_turns(starters, setup)]
    elif grouping is Grouping.PAIRS:
        groups = [_take_turns({key: starters[key] for key in pair}, setup) for pair in pairs]
    else:
        groups = [_one_by_one(starters, setup)]
    failures = [launch.failure for group in groups for launch in group.values() if launch.failure]
    if pairs and grouping is not Grouping.ALONE and any(failure.cause is Cause.MEMORY for failure in failures):
        smaller = Grouping.PAIRS if grouping is Grouping.TOGETHER and len(starters) > 2 else Grouping.ALONE
        return take_round(starters, pairs, setup, smaller)
    return Round(tuple(groups), grouping)


def _one_by_one(starters: Starters, setup: RoundSetup) -> dict[str, Observation]:
    """Runs each launch alone, in rotating order, so that a machine which warms up or cools down favours none."""
    keys = [list(starters)[index] for index in _order(setup.number, len(starters))]
    observations = {key: _take_turns({key: starters[key]}, setup)[key] for key in keys}
    return {key: observations[key] for key in starters}


def _take_turns(starters: Starters, setup: RoundSetup) -> dict[str, Observation]:
    """Runs the launches together. On a GPU it locks throughout, as another run's warm-up would share the GPU."""
    with setup.exclusively() if setup.card else contextlib.nullcontext():
        return _launch_all(starters, setup)


def _start_and_warm_up(starters: Sequence[Callable[[], TurnTaker]], setup: RoundSetup) -> list[TurnTaker]:
    def begin(start: Callable[[], TurnTaker]) -> TurnTaker:
        launch = start()
        if setup.loads_one_by_one:
            launch.wait_until_started()
        else:
            launch.wait_until_warm()
        return launch

    # No two launches share a core, which would distort their load and first-call times.
    launches = in_parallel(begin, starters, max(1, len(setup.all_cores) // setup.threads))
    for launch in launches if setup.loads_one_by_one else ():
        launch.wait_until_warm()
    return launches


def _launch_all(starters: Starters, setup: RoundSetup) -> dict[str, Observation]:
    # The launch that starts first gets the machine's most scattered memory, so it must not always be the same.
    keys = [list(starters)[index] for index in _order(setup.number, len(starters))]
    started = dict(zip(keys, _start_and_warm_up([starters[key] for key in keys], setup), strict=True))
    launches = {key: started[key] for key in starters}
    exclusively = contextlib.nullcontext if setup.card else setup.exclusively
    with exclusively():
        timed = _time_all(launches, setup)
    _pin(launches, setup.all_cores)
    if setup.shapes:
        in_parallel(lambda launch: launch.run_remaining_checks(), launches.values())
        with exclusively():
            _pin(launches, setup.quiet_cores(setup.threads, setup.all_cores))
            for label in dict.fromkeys(shape.label for shapes in setup.shapes.values() for shape in shapes):
                for key, observation in _time_at_shape(launches, label, setup).items():
                    timed.setdefault(key, {}).setdefault("at_shapes", {})[label] = observation
    observations = in_parallel(lambda launch: launch.finish(), launches.values())
    for launch in launches.values():
        launch.close()
    return {key: replace(result, **timed.get(key, {})) for key, result in zip(launches, observations, strict=True)}


def _pin(launches: Mapping[str, TurnTaker], cores: Sequence[int]) -> None:
    for launch in _alive(launches).values():
        launch.pin(cores)


def _time_at_shape(launches: Mapping[str, TurnTaker], label: str, setup: RoundSetup) -> dict[str, Observation]:
    """Times the launches at another shape for about a second, or for one turn each where that takes longer."""
    shapes = {key: shape for key in _alive(launches) for shape in setup.shapes.get(key, ()) if shape.label == label}
    memory, turns = {}, {key: list[Samples]() for key in shapes}
    for key, shape in shapes.items():
        if shape.warm_up_calls > 1:
            launches[key].take(Turn(0, shape.warm_up_calls - 1, 0, shape=shape))
        memory[key] = (launches[key].take(replace(_MEMORY, shape=shape)) or Samples()).added_bytes
    keys, spent_us = list(shapes), 0.0
    for number in range(_LEAST_TURNS):
        for key in (keys[index] for index in _order(setup.number + number, len(keys))):
            samples = launches[key].take(Turn(0, 1, _SHORT_CALLS.least_us, shape=shapes[key])) or Samples()
            turns[key].append(samples)
            spent_us += sum(samples.wall_us)
        if spent_us >= _OTHER_SHAPE_US:
            break
    return {
        key: Observation(
            turns=tuple(turn.wall_us for turn in samples), call_bytes=memory[key], is_too_busy=_is_too_busy(samples)
        )
        for key, samples in turns.items()
        if all(turn.wall_us for turn in samples)
    }


def _is_too_busy(turns: Sequence[Samples]) -> bool:
    return sum(turn.lost_share > MAX_BUSY_SHARE for turn in turns) > MAX_UNUSABLE_TURNS * len(turns)


def _time_all(launches: Mapping[str, TurnTaker], setup: RoundSetup) -> dict[str, dict[str, Any]]:
    """Times the launches, and returns each one's timing fields. The GPU's sensors are read before and after."""
    trials, cores = {}, setup.quiet_cores(setup.threads, setup.all_cores)
    for key, launch in _alive(launches).items():
        launch.pin(cores)
        if (trial := launch.take(_TRIAL)) is not None:
            trials[key] = trial
    before = setup.card and setup.card.read(own_processes=len(trials))
    turns, retaken = _rotate(launches, trials)
    timed: dict[str, dict[str, Any]] = {
        key: {
            "turns": tuple(turn.wall_us for turn in samples),
            "replays": tuple(turn.replay_us for turn in samples if turn.replay_us),
            "enqueue_us": tuple(sample for turn in samples for sample in turn.enqueue_us),
            "retaken_turns": retaken[key],
            "disturbed_turns": sum(map(_is_disturbed, samples)),
            "is_too_busy": _is_too_busy(samples),
        }
        for key, samples in turns.items()
    }
    if setup.card is not None:
        after = setup.card.read(own_processes=len(_alive(launches)))
        for key, launch in _alive(launches).items():
            timed[key] |= {"gpu_before": before, "gpu_after": after, **_measure_gpu(launch, setup.card, setup.is_first)}
    for key, launch in _alive(launches).items() if setup.is_first else ():
        timed[key]["call_bytes"] = (launch.take(_MEMORY) or Samples()).added_bytes
    return timed


def _rotate(
    launches: Mapping[str, TurnTaker], trials: Mapping[str, Samples]
) -> tuple[dict[str, list[Samples]], Counter[str]]:
    """Times the launches in rotating turns. Returns the samples that count, and how many turns each one repeated.

    The trial turns show how long each launch's calls take. A turn is repeated if the scheduler says that it was
    disturbed, never because of its samples. Repeats are capped at half a launch's turns, or a machine that disturbs
    every turn would make the round several times as long for nothing.
    """
    keys, (turns, count) = list(trials), _schedule([min(trial.wall_us) for trial in trials.values()])
    # Where every turn is one call, the trials were just such turns.
    trials_count = all(turn is _LONG_CALL for turn in turns) and not any(map(_is_disturbed, trials.values()))
    samples = {key: [trial] if trials_count else [] for key, trial in trials.items()}
    retaken = Counter[str]()
    for number in range(int(trials_count), count):
        for key, turn in ((keys[index], turns[index]) for index in _order(number, len(keys))):
            tries = [launches[key].take(turn)]
            while tries[-1] and _is_disturbed(tries[-1]) and len(tries) <= _MOST_RETAKES and retaken[key] < count // 2:
                retaken[key] += 1
                tries.append(launches[key].take(turn))
            if tries[-1] is not None:
                samples[key].append(min(filter(None, tries), key=lambda attempt: attempt.lost_share))
    return samples, retaken


def _is_disturbed(turn: Samples) -> bool:
    return turn.lost_share > MAX_WAITING_SHARE


def _measure_gpu(launch: TurnTaker, card: Card, with_energy: bool) -> dict[str, Any]:
    """Measures a launch's device time and energy. This would disturb the samples, so it follows the turns."""
    fields: dict[str, Any] = {"device_us": (launch.take(_DEVICE_TIME) or Samples()).device_us}

    def sustain() -> None:
        fields["sustained_call_us"] = (launch.take(_ENERGY) or Samples()).call_us

    if with_energy:
        fields["sustained_power_w"] = card.power_w_during(sustain)
    return fields


def _order(number: int, launches: int) -> list[int]:
    """Returns the launch order. It rotates, and reverses after each rotation, so none always follows the same one."""
    order = [(number + place) % launches for place in range(launches)]
    return order[::-1] if launches > 2 and number // launches % 2 else order


def _alive(launches: Mapping[str, TurnTaker]) -> dict[str, TurnTaker]:
    return {key: launch for key, launch in launches.items() if launch.seen.failure is None}


def _schedule(calls_us: Sequence[float]) -> tuple[list[Turn], int]:
    """Returns each launch's kind of turn, and the turn count. Similar speeds get the same kind, or one runs colder."""
    fastest_us = min(calls_us, default=0)
    least_long_us = _LONG_CALL_US if fastest_us > _LONG_CALL_US else max(_LONG_CALL_US, 2 * fastest_us)
    turns = [_LONG_CALL if call_us > least_long_us else _SHORT_CALLS for call_us in calls_us]
    cycle_us = sum(
        turn.dropped_calls * call_us + max(turn.least_calls * call_us, turn.least_us)
        for turn, call_us in zip(turns, calls_us, strict=True)
    )
    return turns, max(_LEAST_TURNS, min(_MOST_TURNS, int(_TURNS_US / max(1, cycle_us))))
