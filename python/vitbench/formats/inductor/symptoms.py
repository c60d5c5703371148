"""The environment variables that affect inductor, and the errors which mean that the machine lacks something."""

from vitbench.records.errors import Cause

SETTINGS = ("TORCHINDUCTOR_", "ATEN_CPU_CAPABILITY")
MACHINE_FAULTS = (
    (
        r"BF16 is not supported",
        Cause.MACHINE,
        "torch's compiler does not compile bfloat16 for a GPU older than sm_80. Use --precision float16.",
    ),
    (
        r"nv/target(: No such file|' file not found)",
        Cause.MACHINE,
        "torch's compiler needs that header to compile for a GPU. Run `pip install nvidia-cuda-cccl`.",
    ),
    (
        r"CUDA_HOME environment variable is not set|(cuda\w*|crt/\w+)\.h(: No such file|' file not found)|"
        r"No such file or directory: '\S*nvcc'|nvcc is required",
        Cause.MACHINE,
        "torch's compiler needs CUDA's headers to compile for a GPU. Use torch's own wheels, which bring them, "
        "or set CUDA_HOME to a CUDA toolkit.",
    ),
    (
        r"TritonMissing|working triton installation|Cannot find ptxas|\b0 active drivers",
        Cause.MACHINE,
        "torch's compiler needs triton to compile for a GPU. Install the release that this torch asks for.",
    ),
    (
        r"Failed to find C(\+\+)? compiler|Python\.h(: No such file|' file not found)|"
        r"Command '.*(cuda_utils|__triton_launcher).* returned non-zero",
        Cause.MACHINE,
        "triton builds a small C module. Install gcc (or set CC) and Python's headers.",
    ),
    (
        r"No such file or directory: '(openssl|objcopy|ld)'",
        Cause.MACHINE,
        "torch's compiler runs that program. Install openssl and binutils.",
    ),
)
