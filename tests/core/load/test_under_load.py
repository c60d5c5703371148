"""The steps under load and their verdicts, on launches that are made up."""

import random
from dataclasses import dataclass, field, replace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fake_launcher import ANSWERS, FACTS, PROBE, FakeLauncher, answer, ready
from vitbench.core.checks import deciding
from vitbench.core.checks.groups import against_eager
from vitbench.core.checks.rows import rows_of
from vitbench.core.launching import under_load
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.load import leaks
from vitbench.records.answers import OutputInfo, Varies
from vitbench.records.case import Budget
from vitbench.records.errors import Cause, Failure, UsageError
from vitbench.records.launch import Check, Observation, Stage
from vitbench.records.serving import Stretch
from vitbench.records.words import Precision

MB = 1 << 20


@dataclass
class Behaviour:
    """Each is a function of the number of callers and of the calls so far."""

    error: object = lambda callers, calls: 1e-7
    kept_bytes: object = lambda callers, calls: 0
    failure: object = lambda callers, calls: None
    calls_a_second: float = 1000


class FakeLaunch:
    def __init__(self, behaviour, callers):
        self.behaviour, self.callers, self.calls, self.failure = behaviour, callers, 0, None

    def ask(self, request, until):
        least_calls, least_us = map(int, request.split())
        behaviour, speed = self.behaviour, self.behaviour.calls_a_second * self.callers
        self.failure = self.failure or behaviour.failure(self.callers, self.calls)
        if self.failure:
            return None
        calls = max(least_calls * self.callers, round(least_us * speed / 1e6))
        self.calls += calls
        outputs = msgspec.to_builtins(answer(behaviour.error(self.callers, self.calls)))
        until({"event": "answers", "caller": 0, "probe": 0, "calls": calls // 2, "outputs": outputs})
        until({"event": "answers", "caller": 0, "probe": 0, "calls": calls - calls // 2})
        kept = behaviour.kept_bytes(self.callers, self.calls)
        line = {"event": "stretch", "wall_us": 1e6 * calls / speed, "latencies": [[1000.0, calls]]}
        line |= {"heap_bytes": kept, "resident_bytes": kept}
        assert until(line)
        return line

    def finish(self):
        return Observation(failure=self.failure)


@dataclass
class Server(FakeLauncher):
    behaviours: dict = field(default_factory=dict)
    served: list = field(default_factory=list)

    def serve(self, loadable, load):
        launch = FakeLaunch(self.behaviours.get(loadable.format, Behaviour()), load.callers)
        self.served.append((loadable.format, load.callers, load.seconds))
        return under_load.serve(launch, load, most_growth_bytes=1000 * MB)


def rows(server=None, callers=4, soak_seconds=30, cases=None, **behaviours):
    observer = (server or Server(behaviours=behaviours)).observer(
        parity_only=True, callers=callers, soak_seconds=soak_seconds
    )
    return rows_of(observer.observe([against_eager(cases or ready("aoti"), None)]))


def outcome(row):
    """The made-up reference has one probe, which the callers share. That note is left out."""
    return row.verdict, [finding.kind for finding in row.findings if "callers share" not in finding.message]


def test_with_saved_pairs_and_so_no_eager_a_race_or_a_leak_is_still_broken():
    for behaviour, kind in [(Behaviour(error=lambda callers, _: callers - 1), "race"), (leaking(4096), "leak")]:
        assert outcome(rows(cases=ready("aoti")[1:], aoti=behaviour)["aoti"]) == ("broken", [kind])


def leaking(bytes_per_call):
    return Behaviour(kept_bytes=lambda _, calls: bytes_per_call * calls)


def test_nothing_is_put_under_load_unasked_nor_a_file_that_is_wrong_already():
    assert rows(server := Server(), None, None)["aoti"].serving is None and server.served == []
    assert rows(Server(errors={"aoti": 1}))["aoti"].serving is None


def test_a_right_file_is_soaked_and_eager_only_gives_figures():
    row = rows(server := Server())["aoti"]
    assert server.served == [("aoti", 4, 30), ("aoti", 1, 2), ("eager", 4, 2), ("eager", 1, 2)]
    assert outcome(row) == ("ok", [])
    figures = row.serving
    assert figures.images_per_second == 4000
    assert figures.single_images_per_second == 1000
    assert figures.p99_us == 1000
    assert figures.wrong_calls == 0
    assert figures.growth_bytes_per_call == 0
    assert round(figures.seconds) == 30


def test_wrong_answers_are_a_race_only_where_one_caller_gets_as_far_without_them():
    racing = rows(aoti=Behaviour(error=lambda callers, _: 1.0 if callers > 1 else 1e-7))["aoti"]
    assert outcome(racing) == ("broken", ["race"]) and racing.serving.wrong_calls == racing.serving.calls
    ageing = Behaviour(error=lambda _, calls: 1.0 if calls > 10_000 else 1e-7)
    assert outcome(rows(aoti=ageing)["aoti"]) == ("broken", ["wrong_output"])
    assert outcome(rows(callers=None, aoti=ageing)["aoti"]) == ("broken", ["wrong_output"])


@pytest.mark.parametrize(
    ("cause", "least_callers", "expected"),
    [
        (Cause.CRASHED, 2, ("broken", ["race"])),
        (Cause.RAISED, 2, ("broken", ["race"])),
        (Cause.TIMED_OUT, 2, ("broken", ["timed_out"])),
        (Cause.CRASHED, 1, ("broken", ["crashed"])),
        (Cause.MEMORY, 2, (None, ["not_judged"])),
    ],
)
def test_a_launch_that_fails_under_load_is_never_ok(cause, least_callers, expected):
    failing = Behaviour(failure=lambda callers, calls: Failure(cause, "no") if callers >= least_callers else None)
    assert outcome(rows(aoti=failing)["aoti"]) == expected


def test_a_race_in_eager_neither_fails_a_right_file_nor_excuses_a_wrong_one():
    racing = Behaviour(error=lambda callers, _: 1.0 if callers > 1 else 1e-7)
    assert list(map(outcome, rows(eager=racing).values())) == [("ok", ["eager_under_load"]), ("ok", [])]
    shared, own = rows(eager=racing, aoti=racing)["aoti"], rows(aoti=racing)["aoti"]
    assert outcome(shared) == outcome(own) == ("broken", ["race"])
    assert "the cause is in the model" in shared.findings[0].message
    assert "the cause is in the model" not in own.findings[0].message


@pytest.mark.parametrize(
    ("budget", "mixed_up"), [(Budget(0.95), answer(0.6, cosine=0.8)), (Budget(None, 0.7), answer(0.6, agreement=0))]
)
def test_a_lossy_file_is_held_to_its_budget_under_load(budget, mixed_up):
    _, file = ready("aoti")
    probes = tuple(replace(PROBE, varies=Varies.USERS, user_images=(f"{number}.jpg",)) for number in range(4))
    facts = replace(FACTS, answers=replace(ANSWERS, probes=probes, outputs=(OutputInfo("", True, 1e5, 0, 0.3, 0.25),)))
    usual = [Check(Stage.FIRST_CALLS, probe, answer(0.2, cosine=0.98)) for probe in range(4)]
    lossy = replace(
        file,
        case=replace(file.case, budget=budget, lowered_to=Precision.BFLOAT16),
        loadable=replace(file.loadable, model=replace(file.loadable.model, facts=facts)),
        launches=(Observation(checks=usual),),
    )
    fault = deciding.fault_under_load(lossy)
    assert fault(Check(Stage.UNDER_LOAD, 0, answer(0.3, cosine=0.96))) is None
    assert [fault(Check(Stage.UNDER_LOAD, probe, mixed_up)) for probe in (0, 1)][-1]


def test_a_leak_breaks_the_file_and_is_the_models_where_eager_leaks_about_as_much():
    alone = rows(aoti=leaking(4096))["aoti"]
    assert outcome(alone) == ("broken", ["leak"]) and alone.serving.growth_bytes_per_call == 4096
    shared, own = (rows(aoti=leaking(4096), eager=leaking(each))["aoti"] for each in (4096, 256))
    assert outcome(shared) == outcome(own) == ("broken", ["leak"])
    assert "the cause is in the model" in shared.findings[0].message
    assert "the cause is in the model" not in own.findings[0].message


@pytest.mark.parametrize("soak_seconds", [None, 3600])
def test_a_large_leak_is_stopped_before_it_takes_the_machine(soak_seconds):
    row = rows(soak_seconds=soak_seconds, aoti=leaking(MB))["aoti"]
    assert outcome(row) == ("broken", ["leak"]) and row.serving.calls < 1200


def test_a_cache_that_is_still_filling_at_the_end_gets_as_long_again():
    row = rows(aoti=Behaviour(kept_bytes=lambda _, calls: 1000 * min(calls, 180_000)))["aoti"]
    assert outcome(row) == ("ok", []) and round(row.serving.seconds) == 60


def test_what_could_not_be_checked_is_said():
    assert outcome(rows(aoti=Behaviour(calls_a_second=0.2))["aoti"]) == (None, ["short_soak"])
    assert "4 callers share 1 inputs" in rows()["aoti"].findings[0].message
    stateful = replace((cases := ready("aoti"))[0].loadable.model, facts=replace(FACTS, stateful=True))
    row = rows(cases=[replace(each, loadable=replace(each.loadable, model=stateful)) for each in cases])["aoti"]
    assert row.serving.wrong_calls is None
    assert outcome(row) == (None, ["not_judged", "stateful", "stateful"])


def soak(kept_bytes, seed, field="heap_bytes", calls=500):
    """With a floor that wanders, and garbage that waits to be collected."""
    draw = random.Random(seed)
    noise = [draw.randrange(20_000) + (draw.random() < 0.2) * draw.randrange(MB // 4) for _ in range(48)]
    return [Stretch(calls, 1e6, **{field: 500 * MB + kept_bytes(calls * i) + noise[i]}) for i in range(48)]


@given(st.integers(4096, MB), st.integers(1, 1000), st.sampled_from(["heap_bytes", "resident_bytes", "device_bytes"]))
def test_a_leak_shows_through_noise_and_in_steps(rate, step_calls, field):
    (found,) = leaks.leaks(soak(lambda calls: rate * (calls - calls % step_calls), rate, field))
    assert found.bytes_per_call == pytest.approx(rate, rel=0.15)


@given(st.integers(0, MB), st.integers(0, 20_000), st.lists(st.integers(0, 24_000), max_size=3))
def test_a_cache_that_fills_or_a_few_steps_of_an_allocator_are_no_leak(rate, full_at, steps):
    assert not leaks.leaks(soak(lambda calls: rate * min(calls, full_at), rate))
    assert not leaks.leaks(soak(lambda calls: 64 * MB * sum(calls > step for step in steps), rate))


def test_memory_that_is_given_back_is_no_leak():
    assert not leaks.leaks(soak(lambda calls: 4096 * (calls % 5000), 0))


@pytest.mark.parametrize("options", [{"callers": 0}, {"callers": 257}, {"callers": 2.5}, {"soak_seconds": -1}])
def test_a_load_that_cannot_be_meant_is_refused(options):
    with pytest.raises(UsageError, match=r"--callers|--soak"):
        MeasureOptions(**options)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("bytes_a_call", "most_calls", "verdict"), [(4096, 10**6, "broken"), (65536, 160, "ok")])
def test_a_soak_with_too_few_calls_goes_on_until_it_can_tell_a_leak_from_a_cache(
    bytes_a_call, most_calls, verdict, seed
):
    wander = random.Random(seed)
    slow = Behaviour(
        calls_a_second=30,
        kept_bytes=lambda callers, calls: bytes_a_call * min(calls, most_calls) + wander.randrange(20_000),
    )
    assert rows(callers=1, soak_seconds=0.2, aoti=slow)["aoti"].verdict == verdict
