"""The real commands, with torch's CUDA build, on the simulated GPU."""

import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from driving import kinds, message, table
from simulated_gpu import CONTEXT_BYTES, NAME

SUITE = "".join(
    [
        'precision = "float32"\n',
        table("tiny.py:vit", format=["torchscript", "fx"]),
        table("on_gpu.py:Hungry", format="aoti:export", precision="float16"),
        table("on_gpu.py:Remembers", format="torchscript:script", device="cuda:1"),
        table("faults.py:Branches", format="torchscript:script", device="cuda:1"),
    ]
)
TIMED = ("--rounds=1", "--patience=0", "--margin=10000", "--allow=inconclusive", "--json=out.json")
MIB = 1 << 20


def verdicts(ran):
    return [case["verdict"] for case in ran.result["cases"]]


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    """Settings as in NVIDIA's images, where LD_LIBRARY_PATH leads to another torch. There is no toolkit either."""
    folder = tmp_path_factory.mktemp("container")
    for name in ("libtorch.so", "libtorch_cpu.so", "libtorch_cuda.so", "libc10.so"):
        (folder / name).write_text("Whatever loads this one fails.")

    def settings(gpu):
        own = gpu.environment
        return {**own, "CUDA_HOME": str(folder), "LD_LIBRARY_PATH": f"{folder}:{own['LD_LIBRARY_PATH']}"}

    return settings


@pytest.fixture(scope="module")
def vitbench(shared_project, new_gpu, container):
    """Exports the suite. It then runs a command on a GPU of those settings, and returns both."""

    def run(*arguments, **settings):
        gpu = new_gpu(**settings)
        return shared_project(*arguments, **container(gpu)), gpu

    (shared_project.folder / "suite.toml").write_text(SUITE)
    exported, _ = run("export", "--suite=suite.toml", "--strict")
    assert exported.code == 0, exported.out + exported.err
    return run


@pytest.fixture(scope="module")
def plain(vitbench):
    return vitbench("run", "--device", "cuda", "-k", "tiny.py", *TIMED)[0]


@pytest.fixture(scope="module")
def replayed(vitbench):
    return vitbench("run", "--device", "cuda", "--cuda-graphs", "--parity-only", "--json=out.json")


def test_export_takes_the_gpu_and_run_passes_its_files(plain):
    assert plain.code == 0, plain.out
    assert [(case["verdict"], case["device"]) for case in plain.result["cases"]] == [("ok", "cuda")] * 3


def test_ship_writes_a_loader_for_the_gpu(vitbench, shared_project):
    ran, _ = vitbench("ship", "vit/torchscript", "--to=shipped", "--parity-only")
    assert ran.code == 0, ran.out + ran.err
    assert NAME in (shared_project.folder / "shipped/EVIDENCE.md").read_text()
    assert "set_tf32(False)" in (shared_project.folder / "shipped/load.py").read_text()


def test_the_output_says_that_the_gpu_is_simulated(plain):
    assert plain.result["environment"]["device_name"] == plain.result["environment"]["gpu"] == NAME
    assert f"tiny.py:vit · {NAME}" in plain.out


def test_a_case_has_the_figures_of_events_the_allocator_and_nvml(plain):
    for case in plain.result["cases"]:
        assert all(case["latency"][key] for key in ("device_us", "enqueue_us", "joules_per_image"))
        assert case["peak_device_bytes"] > 80_000  # The weights.
        reading = case["latency"]["launches"][0]["gpu_after"]
        assert reading["power_w"] == 100
        assert reading["slowdowns"] == []
        assert reading["other_processes"] == 0


def test_a_right_replay_is_ok(replayed):
    ran, _ = replayed
    for format in ("eager", "torchscript", "fx"):
        case = ran.case(f"vit/{format}/")
        assert case["verdict"] == "ok"
        assert "not_captured" not in kinds(case)


def test_a_file_whose_replay_is_wrong_is_broken(replayed):
    case = replayed[0].case("Remembers/torchscript")
    assert case["verdict"] == "broken"
    assert "Right when it is called, and wrong when it is replayed" in message(case, "wrong_output")


def test_a_call_that_waits_for_the_gpu_is_not_captured_and_still_judged(replayed):
    case = replayed[0].case("Branches/torchscript")
    assert case["verdict"] == "ok"
    assert case["device"] == "cuda:1"
    assert "capturing" in message(case, "not_captured")


def test_a_case_on_the_second_card_leaves_the_first_alone(replayed):
    contexts = replayed[1].events("context")
    assert {event.card for event in contexts} == {0, 1}
    assert len({event.pid for event in contexts}) == len(contexts)


def test_aoti_compiles_from_wheels_alone_and_is_loaded_and_captured(replayed):
    ran, gpu = replayed
    with_kernels = {event.pid for event in gpu.events("kernel_loaded")}
    assert with_kernels & {event.pid for event in gpu.events("captured")}
    # Its kernels do nothing here, and that must be noticed. Nothing else may be wrong.
    case = ran.case("/aoti")
    assert case["verdict"] == "broken"
    assert kinds(case) - {"hazard"} == {"wrong_output"}


def test_a_package_that_finds_the_card_full_is_not_judged(vitbench):
    ran, _ = vitbench("run", "-k", "aoti", "--parity-only", "--json=out.json", memory_bytes=CONTEXT_BYTES + 10 * MIB)
    case = ran.case("/aoti")
    assert ran.code == 2
    assert case["verdict"] is None
    assert "CUDA out of memory" in str(case["findings"])


@pytest.mark.thorough
def test_a_round_that_does_not_fit_on_the_card_is_split(vitbench):
    ran, gpu = vitbench("run", "-k", "vit/fx", *TIMED, memory_bytes=CONTEXT_BYTES + 10 * MIB)
    assert gpu.events("out_of_memory")
    assert ran.code == 0
    assert verdicts(ran) == ["ok", "ok"]
    assert "split_round" in kinds(ran.case("/fx/"))


@pytest.mark.thorough
def test_a_card_in_exclusive_process_mode_gets_one_process_at_a_time(vitbench):
    flags = ("--precision=float32", "--format=torchscript,fx", "--artifacts=exclusive")
    exported, first = vitbench("export", "tiny.py:vit", *flags, "--jobs=2", "--strict", exclusive=True)
    ran, second = vitbench("run", "-k", "vit/fx", "--artifacts=exclusive", *TIMED, exclusive=True)
    assert first.events("refused") + second.events("refused") == []
    assert exported.code == 0
    assert ran.code == 0
    assert verdicts(ran) == ["ok", "ok"]
    assert "exclusive" in ran.out.lower()


def test_the_load_check_takes_torchvisions_vit_through_the_fuser_and_nvrtc(vitbench):
    flags = ("--precision=float32", "--format=torchscript:script", "--artifacts=fused", "--strict")
    exported, gpu = vitbench("export", "on_gpu.py:torchvision_vit", *flags, fuser=True)
    assert exported.code == 0, exported.out
    assert gpu.events("kernel_loaded")


@pytest.mark.thorough
def test_a_sweep_on_ray_gives_each_card_a_model(project, new_gpu):
    pytest.importorskip("ray")
    gpu = new_gpu()
    flags = ("--precision=float32", "--format=fx", "--parity-only", "--ray=local", "--json=out.json")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # Ray's sockets need a short path.
        ran = project("sweep", "tiny.py:vit", "tiny.py:ViT", *flags, TMPDIR=short, **gpu.environment)
    assert ran.code == 0, ran.out
    assert verdicts(ran) == ["ok"] * 4, ran.out
    assert {event.card for event in gpu.events("context")} == {0, 1}


def test_doctor_tries_a_compile_and_notices_a_runner_that_loads_another_torch(vitbench, project, new_gpu, container):
    settings = container(new_gpu())
    other = shutil.copy(Path(find_spec("torch").origin).with_name("lib") / "libc10.so", project.folder)
    # The C++ compile comes first, and passes. triton's then fails.
    ran = project("doctor", **{**settings, "LD_PRELOAD": f"{settings['LD_PRELOAD']} {other}", "CC": "false"})
    said = " ".join(ran.out.split())
    assert ran.code == 2
    assert "A trial compile for the GPU failed" in said and "Install gcc (or set CC)" in said
    assert f"It would load {other}, and not" in said


def test_a_bad_index_from_a_drawn_shape_or_a_broken_tie_leaves_the_gpu_usable(vitbench):
    flags = ("--precision=float32", "--format=torchscript:script", "--artifacts=indexes")
    exported, _ = vitbench("export", "on_gpu.py:Indexes", *flags, "--strict")
    assert exported.code == 0, exported.out
    ran, _ = vitbench("run", "--artifacts=indexes", "--parity-only", "--json=out.json")
    assert verdicts(ran) == ["ok", "ok"], ran.out


def test_a_full_card_is_not_taken_for_eager_refusing_a_shape(vitbench):
    flags = ("--precision=float32", "--format=torchscript:trace", "--artifacts=full", "--dynamic=batch=1:3")
    exported, _ = vitbench("export", "on_gpu.py:FailsOnAFullCard", *flags, memory_bytes=256 * MIB)
    said = " ".join((exported.out + exported.err).split())
    assert exported.code == 2
    assert "GPU that was full" in said
    assert "refuses" not in said
