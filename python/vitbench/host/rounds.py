"""A round: fresh launches that are alive together, and take turns on the same cores."""

import contextlib
import functools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from vitbench.host.parallel import in_parallel
from vitbench.host.sensors import Card
from vitbench.records.errors import Cause
from vitbench.records.launch import LaunchRecord, Purpose, Round, Seating, Turn

_TRIAL = Turn(dropped_calls=1, least_calls=1, least_us=2_000)
_SHORT_CALLS = Turn(dropped_calls=1, least_calls=2, least_us=10_000)
_LONG_CALL = Turn(dropped_calls=0, least_calls=1, least_us=0)
_DEVICE_TIME = Turn(dropped_calls=1, least_calls=5, least_us=0, purpose=Purpose.DEVICE)
_ENERGY = Turn(dropped_calls=0, least_calls=1, least_us=1_000_000, purpose=Purpose.ENERGY)
_LONG_CALL_US = 20_000
_LEAST_TURNS, _MOST_TURNS, _TURNS_US = 12, 40, 5_000_000


class TurnTaker(Protocol):
    record: LaunchRecord

    def wait_until_warm(self) -> None: ...
    def pin(self, cores: Sequence[int]) -> None: ...
    def take(self, turn: Turn) -> None: ...
    def finish(self) -> None: ...
    def close(self) -> None: ...


Starters = Mapping[str, Callable[[], TurnTaker]]


@dataclass(frozen=True)
class Venue:
    cores: Sequence[int]
    """Those on which the turns are taken."""
    all_cores: Sequence[int]
    exclusively: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    """Held during the turns, so that no other run times at once."""
    card: Card | None = None
    """Where the launches run on a GPU."""
    number: int = 0
    """How many rounds came before this one."""
    one_process: bool = False
    """The card takes one process at a time."""

    @property
    def is_first(self) -> bool:
        """The first round of a case gives its start-up times and its energy."""
        return self.number == 0


def play(starters: Starters, pairs: Sequence[tuple[str, str]], venue: Venue, seating: Seating) -> Round:
    """Where memory runs out, this goes on to a seating that needs less. `pairs` are those to be compared."""
    if venue.one_process and len(starters) > 1:
        return Round((_one_by_one(starters, venue),), Seating.ALONE, one_process=True)
    if seating is Seating.TOGETHER or not pairs:
        groups = [_take_turns(starters, venue)]
    elif seating is Seating.PAIRS:
        groups = [_take_turns({key: starters[key] for key in pair}, venue) for pair in pairs]
    else:
        groups = [_one_by_one(starters, venue)]
    failures = [record.failure for group in groups for record in group.values() if record.failure]
    if pairs and seating is not Seating.ALONE and any(failure.cause is Cause.MEMORY for failure in failures):
        smaller = Seating.PAIRS if seating is Seating.TOGETHER and len(starters) > 2 else Seating.ALONE
        return play(starters, pairs, venue, smaller)
    return Round(tuple(groups), seating)


def _one_by_one(starters: Starters, venue: Venue) -> dict[str, LaunchRecord]:
    """In rotating order, so that a machine which warms up or cools down favours none."""
    keys = [list(starters)[index] for index in _order(venue.number, len(starters))]
    records = {key: _take_turns({key: starters[key]}, venue)[key] for key in keys}
    return {key: records[key] for key in starters}


def _take_turns(starters: Starters, venue: Venue) -> dict[str, LaunchRecord]:
    """Another run's warm-up and checks can go on other cores, but would share a card with these turns."""
    with venue.exclusively() if venue.card else contextlib.nullcontext():
        return _launch_all(starters, venue)


def _launch_all(starters: Starters, venue: Venue) -> dict[str, LaunchRecord]:
    def warm(start: Callable[[], TurnTaker]) -> TurnTaker:
        (launch := start()).wait_until_warm()
        return launch

    # Launches that shared a core or a card would have each other's load and first-call times.
    at_once = 1 if venue.card and venue.is_first else max(1, len(venue.all_cores) // len(venue.cores))
    # The launch that starts first gets the machine's most scattered memory, so it must not always be the same.
    keys = [list(starters)[index] for index in _order(venue.number, len(starters))]
    started = dict(zip(keys, in_parallel(warm, [starters[key] for key in keys], at_once), strict=True))
    launches = {key: started[key] for key in starters}
    with contextlib.nullcontext() if venue.card else venue.exclusively():
        for launch in _alive(launches):
            launch.pin(venue.cores)
            launch.take(_TRIAL)
        with _watched(launches, venue):
            _rotate(_alive(launches))
    for launch in _alive(launches):
        launch.pin(venue.all_cores)
    in_parallel(lambda launch: launch.finish(), launches.values())
    for launch in launches.values():
        launch.close()
    return {key: launch.record for key, launch in launches.items()}


def _rotate(playing: Sequence[TurnTaker]) -> None:
    """Each has taken a trial turn, which sets the length of those that count."""
    turns, count = _schedule([statistics.median(launch.record.turns[0]) for launch in playing])
    for launch in playing:
        launch.record.forget_turns()
    for number in range(count):
        for index in _order(number, len(playing)):
            playing[index].take(turns[index])


@contextlib.contextmanager
def _watched(launches: Mapping[str, TurnTaker], venue: Venue) -> Iterator[None]:
    """Reads the card around the turns. What would disturb a sample is measured after them."""
    if (card := venue.card) is None:
        yield
        return
    before = card.read(own_processes=len(_alive(launches)))
    yield
    after = card.read(own_processes=len(_alive(launches)))
    for launch in _alive(launches):
        launch.record.gpu_before, launch.record.gpu_after = before, after
        launch.take(_DEVICE_TIME)
        if venue.is_first:
            launch.record.sustained_power_w = card.power_w_during(functools.partial(launch.take, _ENERGY))


def _order(number: int, launches: int) -> list[int]:
    """It rotates, and turns round after each full rotation, so that no launch always follows the same one."""
    order = [(number + place) % launches for place in range(launches)]
    return order[::-1] if launches > 2 and number // launches % 2 else order


def _alive(launches: Mapping[str, TurnTaker]) -> list[TurnTaker]:
    return [launch for launch in launches.values() if launch.record.failure is None]


def _schedule(calls_us: Sequence[float]) -> tuple[list[Turn], int]:
    """Each launch's turn, and how many there are. Launches of like speed get like turns, or one would run colder."""
    fastest_us = min(calls_us, default=0)
    least_long_us = _LONG_CALL_US if fastest_us > _LONG_CALL_US else max(_LONG_CALL_US, 2 * fastest_us)
    turns = [_LONG_CALL if call_us > least_long_us else _SHORT_CALLS for call_us in calls_us]
    cycle_us = sum(
        turn.dropped_calls * call_us + max(turn.least_calls * call_us, turn.least_us)
        for turn, call_us in zip(turns, calls_us, strict=True)
    )
    return turns, max(_LEAST_TURNS, min(_MOST_TURNS, int(_TURNS_US / max(1, cycle_us))))
