"""Whose fault a failure on a GPU is, and which figures a runtime of its own cannot have."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from driving import kinds, message, table
from simulated_gpu import CONTEXT_BYTES
from vitbench.core.launching.launches import Launch
from vitbench.records.errors import Cause
from vitbench.records.job import CoreJob
from vitbench.records.launch import Turn
from vitbench.system import diagnosis

GIB = 1 << 30
FULL, ROOMY = ({"free_bytes": free, "total_bytes": 24 * GIB} for free in (GIB // 10, 8 * GIB))
ASSERTED = {"error": "CUDA error: device-side assert triggered\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1"}
NO_ENGINE = "RuntimeError: FIND was unable to find an engine to execute this computation"
NO_HANDLE = "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"


@pytest.mark.parametrize(
    ("said", "gpu", "cause", "told"),
    [
        (NO_ENGINE, FULL, Cause.MEMORY, "102 MiB of 24,576 free"),
        ("CUBLAS failure 3: the resource allocation failed", FULL, Cause.MEMORY, "CUBLAS failure 3"),
        (NO_ENGINE, ROOMY, Cause.RAISED, "unable to find an engine"),
        (NO_HANDLE, ASSERTED, Cause.RAISED, "device-side assert"),
        (NO_ENGINE, {"error": "CUDA error: uncorrectable ECC error encountered"}, Cause.MACHINE, "ECC"),
        ("CUDA out of memory. Tried to allocate 90 GiB", ROOMY, Cause.MEMORY, "90 GiB"),
    ],
)
def test_the_card_has_the_last_word(said, gpu, cause, told):
    failure = diagnosis.raised({"message": said, "gpu": gpu}, Path(), ())
    assert failure.cause is cause
    assert told in failure.reason


def launch_that_says(*lines, on_libtorch=True):
    said = iter(lines)
    process = SimpleNamespace(pid=0, next_line=lambda _: next(said), tell=lambda _: None, close=lambda: None)
    job = CoreJob("fx" if on_libtorch else "onnx", None, "", "cuda", tf32=False, stateful=False)
    return Launch(process, SimpleNamespace(deadline=lambda _: 0), (), "", job)


@pytest.mark.parametrize("on_libtorch", [True, False])
def test_a_runtime_that_waits_in_each_call_has_no_enqueue_or_device_time(on_libtorch):
    line = {"event": "turn", "wall_us": [9], "enqueue_us": [8], "device_us": [7]}
    samples = launch_that_says(line, on_libtorch=on_libtorch).take(Turn(0, 1, 0))
    assert samples.wall_us == (9,)
    assert samples.enqueue_us + samples.device_us == ((8, 7) if on_libtorch else ())


def test_a_hazard_that_was_withheld_is_not_the_files_fault():
    lines = [{"event": "withheld", "stage": "hazards", "probe": 0}, {"event": "enter", "stage": "timing", "probe": 0}]
    (launch := launch_that_says(*lines)).wait_until_warm()
    assert [check.failure.cause.blameless for check in launch.seen.checks] == [True]


def test_a_launch_and_an_export_ask_the_simulated_card(project, new_gpu):
    suite = [table("on_gpu.py:FillsTheCard", format="fx"), table("on_gpu.py:Asserts", format="fx", device="cuda:1")]
    gpu = new_gpu(memory_bytes=4 * CONTEXT_BYTES).environment
    (project.folder / "suite.toml").write_text('precision = "float32"\n' + "".join(suite))
    assert project("export", "--suite=suite.toml", "--strict", **gpu).code == 0

    ran = project("run", "-k", "/eager/", "--parity-only", "--json=out.json", FAIL="1", **gpu)
    full, asserted = ran.case("FillsTheCard"), ran.case("Asserts")
    assert "a GPU that was full" in message(full, "not_judged")
    assert "not_judged" not in kinds(asserted)
    assert "device-side assert" in message(asserted, "eager_failed")

    exported = project("export", "--suite=suite.toml", "--force", FAIL="1", **gpu)
    said = " ".join(exported.out.split())
    assert "a GPU that was full" in said
    assert "The GPU then said: CUDA error: device-side assert" in said


@pytest.mark.thorough
def test_bfloat16_below_sm_80_is_not_judged_in_either_compiled_format(project, new_gpu):
    gpu = new_gpu(capability=75).environment
    project("export", "on_gpu.py:FillsTheCard", "--precision=bfloat16", "--format=aoti,compile", **gpu)
    ran = project("run", "--parity-only", "--json=out.json", **gpu)
    for case in (ran.case("/aoti/"), ran.case("/compile/")):
        assert case["verdict"] is None
        assert "older than sm_80" in str(case["findings"])
