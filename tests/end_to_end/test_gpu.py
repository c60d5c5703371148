"""`make test-gpu` runs these."""

import pytest

from driving import table
from vitbench.system import nvml

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not nvml.gpus(), reason="no NVIDIA driver reports a GPU here")]

SUITE = "".join(
    [
        'device = "cuda"\n',
        table(
            "timm:vit_tiny_patch16_224", precision=["float16", "float32"], batch=4, size=64, model_kwargs={"depth": 2}
        ),
        table("tiny.py:vit", format=["torchscript", "fx"], precision=["tf32", "bfloat16"]),
        table("on_gpu.py:torchvision_vit", format="torchscript:script", precision="float32"),  # It reaches the fuser.
        table("faults.py:slightly_off", precision="float32"),
    ]
)


@pytest.fixture(scope="module")
def ran(shared_project):
    (shared_project.folder / "suite.toml").write_text(SUITE)
    exported = shared_project("export", "--suite=suite.toml", "--strict")
    assert exported.code == 0, exported.out + exported.err
    return shared_project("run", "--device=cuda", "--rounds=1", "--margin=10000", "--json=out.json")


@pytest.mark.parametrize(("format", "count"), [("eager", 5), ("torchscript", 5), ("fx", 4), ("aoti", 2)])
def test_right_exports_are_ok_and_timed_in_every_precision(ran, format, count):
    right = [case for case in ran.result["cases"] if case["format"] == format and "faults" not in case["id"]]
    assert {(case["verdict"], case["device"], bool(case["latency"])) for case in right} == {("ok", "cuda", True)}
    assert len(right) == count


def test_float32_means_tf32_off(ran):
    assert all(case["parity"]["allowed"] < 1e-4 for case in ran.result["cases"] if case["precision"] == "float32")


@pytest.mark.parametrize("format", ["torchscript", "fx", "aoti"])
def test_a_slightly_different_export_is_broken(ran, format):
    assert ran.case(f"slightly_off/{format}/")["verdict"] == "broken"


def test_the_result_names_the_card_and_the_driver(ran):
    environment = ran.result["environment"]
    assert (environment["gpu"], environment["driver"]) in [(gpu.name, gpu.driver) for gpu in nvml.gpus()]


@pytest.mark.parametrize("format", ["torchscript", "aoti"])
def test_a_case_reports_what_the_gpu_did(ran, format):
    case = ran.case("vit_tiny", f"/{format}/", "float16")
    assert all(case["latency"][key] for key in ("device_us", "enqueue_us", "tflops_per_second"))
    assert case["peak_device_bytes"] > case["artifact_bytes"] / 2


def test_a_replay_is_checked_and_timed_for_eager_too(ran, shared_project):
    graphs = shared_project("run", "--cuda-graphs", "--rounds=1", "--margin=10000", "--json=out.json")
    assert [case["verdict"] for case in graphs.result["cases"]] == [case["verdict"] for case in ran.result["cases"]]
    assert all(case["latency"]["graph_gain"] for case in graphs.result["cases"] if "vit_tiny" in case["id"])
