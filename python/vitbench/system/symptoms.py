"""Known error messages, and what they mean."""

import re

from vitbench.formats import FORMATS
from vitbench.records.errors import Cause
from vitbench.records.memory import LIBRARY_CANNOT_START, OUT_OF_MEMORY

MORE_MEMORY = "Free some memory, or use a smaller --batch or fewer --jobs."
MORE_DISK = "Free some disk space, in the artifacts folder and in TMPDIR."
MACHINE_FAULTS = (
    (OUT_OF_MEMORY, Cause.MEMORY, MORE_MEMORY),
    (
        LIBRARY_CANNOT_START,
        Cause.MEMORY,
        f"Most often the GPU is full. {MORE_MEMORY} If it is not, run `vitbench doctor`.",
    ),
    (
        r"No space left on device|Disk quota exceeded|File too large|failed writing file|unexpected pos \d+ vs|"
        r"file write failed|iostream error",
        Cause.MACHINE,
        MORE_DISK,
    ),
    (r"Read-only file system", Cause.MACHINE, "Use a folder that can be written."),
    (r"Too many open files", Cause.MACHINE, "Raise ulimit -n."),
    (
        r"Thread creation failed|can't start new thread|Resource temporarily unavailable",
        Cause.MACHINE,
        "Raise ulimit -u or the container's limit on processes, or use fewer --jobs.",
    ),
    *(fault for format in FORMATS.values() for fault in format.symptoms.machine_faults),
    (
        r"libcuda\.so cannot found|(cannot|unable to) find (library )?-lcuda|libcuda\.so[.\d]*: cannot open|"
        r"driver is a stub library|No such file or directory: '/sbin/ldconfig'",
        Cause.MACHINE,
        "Put the folder of the NVIDIA driver's libcuda.so.1 in LD_LIBRARY_PATH, before any folder of stubs.",
    ),
    (
        r"failed to open libnvrtc|lib(cudart|cudnn|cublas|nvrtc|nvJitLink)[\w-]*\.so[.\d]*: (cannot open|undefined)|"
        r"(Unable to load any of \{|Could not load library )libcu|Cannot load symbol cu|cuDNN version incompatibility|"
        r"CUDNN_STATUS_\w*(SUBLIBRARY_|INCOMPATIBLE_CUDART|RUNTIME_PREREQUISITE_MISSING)",
        Cause.MACHINE,
        "One of NVIDIA's libraries is missing, or is not the one that torch came with. "
        "Take other CUDA installations out of LD_LIBRARY_PATH, or install torch again.",
    ),
    (
        r"GPUTooOldForTriton|too old to be supported by the triton|CU[A-Z_]+_ARCH_MISMATCH|"
        r"is not defined for option 'gpu-name'|invalid value for --gpu-architecture",
        Cause.MACHINE,
        "This build of torch does not support this GPU. Install one that does.",
    ),
    (
        r"device kernel image is invalid|compiled with an unsupported toolchain|INCOMPATIBLE_CUDA_DRIVER|"
        r"not supported in the installed CUDA driver|unsupported display driver|forward compatibility was attempted",
        Cause.MACHINE,
        "It was compiled for a CUDA that this driver does not run. Update the driver, or use a torch that fits it.",
    ),
    (r"InvalidCxxCompiler|No working C\+\+ compiler", Cause.MACHINE, "Install g++, or set CXX."),
    (
        r"No module named '(setuptools|packaging|triton|sympy|networkx|jinja2)'",
        Cause.MACHINE,
        "torch's compiler needs that package. Install it with pip.",
    ),
    (
        r"no kernel image is available|driver on your system is too old|Found no NVIDIA driver|"
        r"driver version is insufficient|busy or unavailable|uncorrectable (ECC|NVLink)|"
        r"CUDA (driver )?(error: )?initialization (error|failed)|CUDA unknown error|system not yet initialized|"
        r"no CUDA-capable device|No CUDA GPUs are available|\bMPS (client|server)",
        Cause.MACHINE,
        "Run `vitbench doctor`.",
    ),
    (r"failed to map segment from shared object", Cause.MACHINE, "Set TMPDIR to a folder from which programs may run."),
)

_MISSING_OPERATOR = (
    r"Unknown builtin op: (\w+::\w+)|Could not find schema for (\w+::\w+)|"
    r"(?:resolve|Unsupported target type for node.*) torch\.ops\.(\w+\.\w+)"
)
REMEDIES = (
    (
        _MISSING_OPERATOR,
        "Its library must be loaded wherever the file runs. Link that there, or use only torch's own operators.",
    ),
    *(remedy for format in FORMATS.values() for remedy in format.symptoms.remedies),
    (
        r"[Dd]ata.dependent|Could not extract specialized integer",
        "The code depends on a tensor's values. Use torch.where or torch.cond, or state what holds with torch._check.",
    ),
    (
        r"FixedDimensionError",
        "Look for len(), int() or a comparison on that dimension, or leave it out of --dynamic.",
    ),
    (r"einops", "einops functions cannot be scripted. The layers in einops.layers.torch can."),
    (
        r"Could not export Python function call",
        "An autograd.Function, or a function under torch.jit.ignore, cannot be saved. Write it in torch operators.",
    ),
    (r"\.numpy\(\)", "An exporter cannot see into numpy. Write that step in torch operators."),
    (
        r"Can't (pickle|get) (local|attribute)|No module named",
        "The file refers to code that a fresh process cannot import. Use torch.export.",
    ),
)

_IMAGE_DIMENSIONS = {"0": "batch", "2": "height", "3": "width"}


def in_plain_words(message: str) -> str | None:
    """Rewords the errors whose first line does not say what happened: a missing operator, or a failed shape guard."""
    if match := re.search(_MISSING_OPERATOR, message):
        return (
            f"It needs the operator {next(filter(None, match.groups())).replace('.', '::')}, which torch alone lacks."
        )
    guard = re.search(r"Guard failed: .*|Expected input at \S+shape\[\d+\]", message)
    if guard and (indexes := re.findall(r"(?:size\(\)|shape)\[(\d+)\]", guard[0])):
        names = [_IMAGE_DIMENSIONS.get(index, f"dimension {index}") for index in sorted(set(indexes))]
        return f"The exported program refuses that {' and '.join(names)}."
    return None
