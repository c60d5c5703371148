"""What is read from a GPU around the turns, on a fake NVML and fake launches."""

import itertools

import pynvml
import pytest

from vitbench.core.launching import rounds, sensors
from vitbench.core.speed import gpu, latency
from vitbench.records.environment import GpuReading
from vitbench.records.launch import Grouping, Observation, Round, Samples

ANSWERS = {"PowerUsage": 350_000, "CurrentClocksEventReasons": 0, "ClockInfo": 1875, "Temperature": 61}


@pytest.fixture
def card(monkeypatch):
    """One that refuses whatever it was given no answer to."""

    def answering(**answers):
        def answer(name):
            if (given := answers.get(name)) is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return given() if callable(given) else given

        for name in [*ANSWERS, "ComputeRunningProcesses", "TotalEnergyConsumption"]:
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", lambda *_, name=name: answer(name))
        return sensors.Card(handle=1)

    return answering


def latency_of(images=1, flops=None, eager=None, **record):
    launches = {
        "eager": eager or Observation(turns=[[2000.0]]),
        "case": Observation(**{"turns": [[1000.0]], **record}),
    }
    return latency.latency_of("case", "eager", [Round((launches,))], None, images, flops)


def kinds(**record):
    return [str(finding.kind) for finding in gpu.findings(latency_of(**record))]


@pytest.mark.parametrize(
    ("reason", "found"),
    [
        ("SwPowerCap", []),
        ("GpuIdle", []),
        *((reason, ["throttled"]) for reason in ("SwThermalSlowdown", "HwThermalSlowdown", "HwSlowdown")),
    ],
)
def test_heat_is_throttling_and_a_power_cap_is_not(card, reason, found):
    reading = card(**{**ANSWERS, "CurrentClocksEventReasons": getattr(pynvml, f"nvmlClocksEventReason{reason}")}).read(
        2
    )
    assert reading.clock_mhz == 1875
    assert reading.temperature_c == 61
    assert reading.power_w == 350
    assert kinds(gpu_after=reading) == found


@pytest.mark.parametrize(("listed", "others", "found"), [(2, 0, []), (3, 1, ["shared_gpu"]), (1, None, [])])
def test_a_card_is_shared_when_it_lists_more_processes_than_ours(card, listed, others, found):
    reading = card(ComputeRunningProcesses=[object()] * listed).read(own_processes=2)
    assert reading.other_processes == others
    assert kinds(gpu_before=reading) == found


def test_what_a_card_cannot_answer_is_none(card):
    for silent in (card(), sensors.Card(None)):
        assert set(vars(silent.read(1)).values()) == {None}
        assert silent.power_w_during(lambda: None) is None


def test_power_comes_from_the_moments_when_a_slow_counter_moves():
    readings = [(millisecond / 1000, millisecond // 100 * 40_000) for millisecond in range(35, 1070, 5)]
    assert sensors.mean_power_w(readings) == pytest.approx(400)
    assert latency_of(images=8, sustained_power_w=400, sustained_call_us=2000).joules_per_image == 0.1


@pytest.mark.parametrize(("enqueue_us", "found"), [([990.0], ["host_bound"]), ([400.0], []), ([], [])])
def test_a_call_that_is_nearly_all_enqueueing_is_host_bound(enqueue_us, found):
    assert kinds(enqueue_us=enqueue_us) == found


def test_tails_and_throughput():
    found = latency_of(turns=[[float(sample) for sample in range(1, 1001)]], flops=1_001_000_000)
    assert found.median_us == 500.5
    assert found.p90_us == 900
    assert found.p99_us == 990
    assert found.tflops_per_second == 2


def test_a_graph_is_held_against_eagers_graph_and_else_plain_against_plain():
    replayed = latency_of(replays=[[500.0]], eager=Observation(turns=[[5000.0]], replays=[[600.0]]))
    assert replayed.median_us == 500
    assert replayed.plain_median_us == 1000
    assert replayed.graph_gain == 2
    assert replayed.launches[0].speedup == 1.2
    assert latency_of(replays=[[500.0]], eager=Observation(turns=[[5000.0]])).launches[0].speedup == 5


def test_the_card_is_read_and_the_device_timed_only_outside_the_turns_that_count():
    log = []

    class Card:
        def read(self, own_processes):
            log.append(f"read beside {own_processes}")
            return GpuReading()

        def power_w_during(self, work):
            work()
            return 300.0

    class Launch:
        wait_until_started = wait_until_warm = pin = close = lambda *_: None
        seen = Observation()

        def finish(self):
            return self.seen

        def take(self, turn):
            log.append(turn.purpose)
            return Samples((1000.0,))

    setup = rounds.RoundSetup(1, [0], card=Card())
    (group,) = rounds.take_round({"a": Launch, "b": Launch}, [("a", "b")], setup, Grouping.TOGETHER).groups
    steps = [step for step, _ in itertools.groupby(log)]
    assert steps == ["latency", "read beside 2", "latency", "read beside 2", *["device", "energy"] * 2, "memory"]
    assert [record.sustained_power_w for record in group.values()] == [300, 300]
