"""Whose fault a failure is."""

import signal
from pathlib import Path

import pytest

from vitbench.records.errors import Cause
from vitbench.system import diagnosis


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", Cause.MEMORY),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory", Cause.MEMORY),
        ("InductorError: C++ compile error\n\nOutput:\nfatal error: No space left on device", Cause.MACHINE),
        ("InductorError: OSError: CUDA_HOME environment variable is not set.", Cause.MACHINE),
        ("RuntimeError: CUDA error: no kernel image is available for execution on the device", Cause.MACHINE),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", Cause.RAISED),
        ("RuntimeError: \nUnknown type:\n    # or we run out of memory\n    ~~~ <--- HERE", Cause.RAISED),
    ],
)
def test_the_machines_fault_is_never_the_artifacts(message, cause):
    assert diagnosis.raised({"message": message}, Path(), ()).cause is cause


@pytest.mark.parametrize(
    "said",
    [
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cuDNN error: CUDNN_STATUS_NOT_INITIALIZED",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR, when calling `cusolverDnCreate(handle)`",
        "cuFFT error: CUFFT_ALLOC_FAILED",
        'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "/pytorch/c10/cuda/CUDACachingAllocator.cpp":1154, please report',
    ],
)
def test_a_full_card_is_known_in_each_librarys_words(said):
    assert diagnosis.raised({"message": f"RuntimeError: {said}"}, Path(), ()).cause is Cause.MEMORY


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("cuDNN error: CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED", "LD_LIBRARY_PATH"),
        ("cuDNN version incompatibility: PyTorch was compiled  against (9, 19, 0) but found", "LD_LIBRARY_PATH"),
        ("nvrtc: error: failed to open libnvrtc-builtins.so.13.0.", "NVIDIA's libraries"),
        ("AssertionError: libcuda.so cannot found!\nPlease make sure GPU is set up", "libcuda.so.1"),
        ("C++ compile error\n\nOutput:\n/usr/bin/ld: cannot find -lcuda: No such file", "libcuda.so.1"),
        ("Failed to find C compiler. Please specify via CC environment variable", "gcc"),
        ("Command '['/usr/bin/gcc', '/tmp/x/cuda_utils.c', '-O3']' returned non-zero exit status 1.", "headers"),
        ("C++ compile error\n\ncuda_fp16.h:4492:10: fatal error: nv/target: No such file or directory", "cccl"),
        ("C++ compile error\n\nutils_cuda.h:11:10: fatal error: 'cuda.h' file not found", "CUDA_HOME"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'openssl'", "openssl"),
        ("ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'", "this GPU"),
        ("CUDA driver error: device kernel image is invalid", "driver"),
        ("CUDA error: system not yet initialized", "doctor"),
    ],
)
def test_what_the_machine_lacks_comes_with_its_own_remedy(said, remedy):
    failure = diagnosis.raised({"message": f"InductorError: {said}"}, Path(), ())
    assert failure.cause == Cause.MACHINE
    assert remedy in failure.remedy


@pytest.mark.parametrize(
    "said",
    [
        "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx( handle, opa, opb, m, n, k)`",
        "CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasSgemm( handle, opa, opb, m, n, k)`",
        "cuDNN error: CUDNN_STATUS_BAD_PARAM",
        "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if you passed in a non-contiguous input.",
        "CUDA error: device-side assert triggered",
        "C++ compile error\n\nOutput:\nmain.cpp:9:3: error: 'tmp3' was not declared in this scope",
    ],
)
def test_what_a_file_gets_wrong_on_a_gpu_stays_its_own_fault(said):
    assert diagnosis.raised({"message": f"RuntimeError: {said}"}, Path(), ()).cause is Cause.RAISED


AOTI_RAISED = {"message": "run_func_( container_handle_, ...) API call failed at model_container_runner.cpp, line 145"}
AOTI_OUT_OF_MEMORY = (
    "Exception in aoti_torch: CUDA out of memory. Tried to allocate 20.00 MiB.\nframe #0: c10::Error\n"
    "Error: aoti_torch_empty_strided(2, int_array_0, ...) API call failed at model.wrapper.cpp, line 812\n"
)


@pytest.mark.parametrize("prefix", ["", "[E1226 19:51:02.748099807 shim_common.cpp:460] "])
def test_aotis_cause_is_read_from_what_it_printed(prefix):
    assert diagnosis.raised(AOTI_RAISED, Path(), (), prefix + AOTI_OUT_OF_MEMORY).cause is Cause.MEMORY


def test_what_aoti_printed_in_an_earlier_call_is_not_the_cause_of_this_one():
    failure = diagnosis.raised(AOTI_RAISED, Path(), (), f"{AOTI_OUT_OF_MEMORY}Error: dim value is too large at 0\n")
    assert failure.cause == Cause.RAISED
    assert failure.reason == "dim value is too large at 0"


@pytest.mark.parametrize(
    ("code", "cause"), [(-signal.SIGKILL, Cause.MEMORY), (-signal.SIGSEGV, Cause.CRASHED), (0, Cause.CRASHED)]
)
def test_a_process_that_ends_without_an_answer(code, cause):
    assert diagnosis.ended(code, "").cause is cause


def test_the_cause_of_an_abort_is_found_above_its_backtrace():
    frames = "".join(f"frame #{number}: <unknown function> + 0x{number:040x}\n" for number in range(64))
    said = f"terminate called\n  what():  [enforce fail at inline_container.cc:672] . unexpected pos 5 vs 4\n{frames}"
    assert diagnosis.ended(-6, said).cause is Cause.MACHINE


def test_a_traceback_names_a_librarys_file_and_not_where_it_is_installed():
    trace = 'File "/home/a b/env/lib/python3.11/site-packages/torch/fx/proxy.py", line 3\nFile "/src/mine.py", line 4\n'
    detail = diagnosis.raised({"message": "No.", "trace": trace}, Path(), ()).detail
    assert detail == 'File "torch/fx/proxy.py", line 3\nFile "/src/mine.py", line 4\nNo.'
