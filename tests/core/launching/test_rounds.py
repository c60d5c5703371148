"""The order of a round, on a fake launcher."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import psutil
import pytest

from vitbench.core.launching import rounds
from vitbench.core.launching.launches import without_waiting
from vitbench.core.launching.sensors import Card
from vitbench.core.speed.findings import about_comparison, about_grouping
from vitbench.core.speed.ratios import Speed, log_ratios
from vitbench.records.errors import Cause, Failure
from vitbench.records.job import CoreJob
from vitbench.records.launch import Comparison, Grouping, Observation, OtherShape, Purpose, Samples, Turn
from vitbench.system import scheduler
from vitbench.system.scheduler import Usage

SETUP = rounds.RoundSetup(1, [0, 1, 2, 3], quiet_cores=lambda count, cores: [2])


class FakeMachine:
    def __init__(self, calls_us, room=99, dies_at=None, disturbed=lambda key, number: False):
        self.calls_us, self.room, self.dies_at = calls_us, room, dies_at or {}
        self.log, self.alive, self.disturbed = [], 0, disturbed

    def take_round(self, setup=SETUP):
        starters = {key: lambda key=key: FakeLaunch(self, key) for key in self.calls_us}
        baseline, *others = starters
        return rounds.take_round(starters, [(baseline, key) for key in others], setup, Grouping.TOGETHER)

    def turns(self):
        """Without each launch's trial turn."""
        return [(key, turn) for step, key, turn in self.log if step == "take"][len(self.calls_us) :]


class FakeLaunch:
    def __init__(self, machine, key):
        self.machine, self.key, self.seen, self.taken = machine, key, Observation(), 0
        machine.alive += 1
        if machine.alive > machine.room:
            self.seen = Observation(failure=Failure(Cause.MEMORY, "out of memory"))

    def wait_until_started(self):
        self.machine.log.append(("started", self.key, None))

    def wait_until_warm(self):
        self.machine.log.append(("warm", self.key, None))

    def pin(self, cores):
        self.machine.log.append(("pin", self.key, cores))

    def take(self, turn):
        if turn.purpose is Purpose.MEMORY:
            return Samples(added_bytes=1000)
        if self.taken - 1 == self.machine.dies_at.get(self.key):
            self.seen = Observation(failure=Failure(Cause.CRASHED, "died"))
        if self.seen.failure is not None:
            return None
        self.machine.log.append(("take", self.key, turn))
        self.taken += 1
        lost = self.machine.disturbed(self.key, self.taken)
        return Samples((self.machine.calls_us[self.key] * (lost or 1),) * turn.least_calls, lost_share=0.5 * bool(lost))

    def run_remaining_checks(self):
        self.machine.log.append(("checks", self.key, None))

    def finish(self):
        self.machine.log.append(("finish", self.key, None))
        return self.seen

    def close(self):
        self.machine.alive -= 1


def test_launches_take_forty_turns_in_rotating_order():
    machine = FakeMachine({"a": 1000, "b": 1000, "c": 1000})
    (group,) = machine.take_round().groups
    order = "".join(key for key, _ in machine.turns())
    assert order.startswith("abcbcacab")
    assert all(sorted(order[start : start + 3]) == ["a", "b", "c"] for start in range(0, len(order), 3))
    assert [len(record.turns) for record in group.values()] == [40, 40, 40]
    assert {turn for _, turn in machine.turns()} == {Turn(dropped_calls=1, least_calls=2, least_us=10_000)}


def test_no_launch_always_starts_first():
    machine = FakeMachine(dict.fromkeys("abc", 1000))
    for number in range(3):
        machine.take_round(rounds.RoundSetup(1, [0], number=number))
    assert "".join(key for step, key, _ in machine.log if step == "warm") == "abcbcacab"


def test_no_launch_always_follows_the_same_one():
    machine = FakeMachine(dict.fromkeys("abcd", 1000))
    machine.take_round()
    before = Counter(one for (one, _), (other, _) in pairwise(machine.turns()) if other == "b")
    assert max(before.values()) <= 20


def test_all_are_warm_before_any_turn_and_none_finishes_before_the_last():
    machine = FakeMachine({"a": 1000, "b": 1000})
    machine.take_round()
    steps = [step for step, _, _ in machine.log if step != "pin"]
    assert steps == ["warm"] * 2 + ["take"] * 82 + ["finish"] * 2
    for key in "ab":
        assert [(step, value) for step, own, value in machine.log if own == key][1] == ("pin", [2])


def test_a_long_call_is_a_turn_of_its_own_and_there_are_at_least_twelve_with_the_trial():
    machine = FakeMachine({"a": 900_000, "b": 800_000})
    (group,) = machine.take_round().groups
    assert Counter(machine.turns()) == {(key, Turn(0, 1, 0)): 11 for key in "ab"}
    assert [len(record.turns) for record in group.values()] == [12, 12]


def test_on_a_card_the_first_launches_start_side_by_side_and_none_loads_until_all_have():
    machine = FakeMachine(dict.fromkeys("abc", 1000))
    machine.take_round(replace(SETUP, card=Card(None)))
    assert [step for step, _, _ in machine.log[:6]] == ["started"] * 3 + ["warm"] * 3
    assert [key for _, key, _ in machine.log[3:6]] == ["a", "b", "c"]


def test_launches_either_side_of_20_ms_get_the_same_kind_of_turn():
    machine = FakeMachine({"a": 21_000, "b": 19_000})
    machine.take_round()
    assert len({turn for _, turn in machine.turns()}) == 1


def test_a_launch_that_dies_in_mid_round_costs_no_other_its_turns():
    (group,) = FakeMachine(dict.fromkeys("abc", 1000), dies_at={"b": 7}).take_round().groups
    assert [(len(record.turns), bool(record.failure)) for record in group.values()] == [
        (40, False),
        (7, True),
        (40, False),
    ]


@pytest.mark.parametrize(
    ("room", "grouping", "groups"), [(2, Grouping.PAIRS, ["ab", "ac"]), (1, Grouping.ALONE, ["abc"])]
)
def test_launches_that_do_not_fit_together_go_in_pairs_or_else_one_by_one(room, grouping, groups):
    taken = FakeMachine(dict.fromkeys("abc", 1000), room=room).take_round()
    assert taken.grouping == grouping
    assert ["".join(group) for group in taken.groups] == groups
    assert not any(record.failure for group in taken.groups for record in group.values())


def test_a_card_that_takes_one_process_gets_one_at_a_time_and_the_row_says_so():
    machine = FakeMachine(dict.fromkeys("abc", 1000), room=1)
    taken = machine.take_round(rounds.RoundSetup(1, [0], number=1, one_process=True))
    assert "".join(key for step, key, _ in machine.log if step == "warm") == "bca"
    assert "exclusive-process mode" in about_grouping([taken])[0].message


@pytest.mark.parametrize("factor", [2, 0.5])
def test_a_disturbed_turn_is_taken_again_whichever_side_it_favours(factor):
    machine = FakeMachine(
        {"a": 1000, "b": 1000}, disturbed=lambda key, number: key == "b" and number % 4 == 0 and factor
    )
    (group,) = machine.take_round().groups
    assert group["b"].turns == group["a"].turns
    assert group["b"].retaken_turns == 13
    assert group["b"].disturbed_turns == 0


def test_a_machine_that_disturbs_every_turn_costs_half_a_round_more_and_is_called_too_busy():
    machine = FakeMachine({"a": 1000, "b": 1000}, disturbed=lambda *_: 2)
    taken = machine.take_round()
    assert len(machine.turns()) == 120
    assert taken.groups[0]["b"].disturbed_turns == 40
    (finding,) = about_comparison(Comparison("b", "a", 0.05), Speed(0.04, (-0.1, 0.2), 0.05, 9), [taken])
    assert "too busy" in finding.message and "100% of the turns" in finding.message


@pytest.mark.parametrize(
    ("loads", "picked"),
    [([0, 0, 20, 20], [3]), ([0, 0, 0, 100], [2]), ([0, 100, 0, 0], [2]), ([0, 100, 100, 100], [0])],
)
def test_turns_go_to_an_idle_core_whose_sibling_is_idle_too(monkeypatch, loads, picked):
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: loads)
    monkeypatch.setattr(scheduler, "_siblings", lambda core: core % 2)
    assert scheduler.quiet_cores(1, [0, 1, 2, 3]) == picked


def test_other_shapes_are_timed_after_every_check_and_only_by_those_that_are_asked():
    machine, shape = FakeMachine({"eager": 400_000, "a": 900_000, "b": 1000}), OtherShape("large", "probes.pt", 7)
    (group,) = machine.take_round(replace(SETUP, shapes={"eager": [shape], "a": [shape]})).groups
    steps = [step if step == "checks" else turn.shape for step, _, turn in machine.log if step in ("checks", "take")]
    assert steps[-5:] == ["checks"] * 3 + [shape] * 2
    assert group["a"].at_shapes["large"].turns == ((900_000,),)
    assert group["a"].at_shapes["large"].call_bytes == 1000
    assert group["b"].at_shapes == {}


@pytest.mark.parametrize(("one_in", "is_too_busy"), [(1, True), (5, False)])
def test_a_launch_that_is_disturbed_in_most_turns_gives_no_ratio(one_in, is_too_busy):
    machine = FakeMachine({"a": 1000, "b": 1000}, disturbed=lambda key, number: 3 * (number % one_in == 0))
    taken = machine.take_round()
    assert (log_ratios([taken], Comparison("b", "a", 0.05)) == []) == is_too_busy


@pytest.mark.parametrize(
    ("device", "threads", "usage", "samples_us", "lost_share"),
    [
        ("cpu", 1, Usage(0.75, 0, 0.25), (750,), 0),
        ("cpu", 1, Usage(0.25, 0, 0.75), (250,), 1),
        # Its own threads share the core, so its wait was their work.
        ("cpu", 1, Usage(0.25, 0.75, 3.0), (1000,), 0),
        ("cpu", 2, Usage(0.5, 0.5, 1.0), (1000,), 0.5),
        ("cuda", 1, Usage(0.25, 0, 0.75), (1000,), 0.75),
    ],
)
def test_the_wait_for_a_core_is_subtracted_only_where_one_thread_works(device, threads, usage, samples_us, lost_share):
    job = CoreJob("fx", None, "", device, tf32=False, stateful=False, threads=threads)
    samples = without_waiting(Samples((1000,)), [1000 * usage.main_ran], usage, 1.0, job)
    assert samples.wall_us == samples_us
    assert samples.lost_share == lost_share
