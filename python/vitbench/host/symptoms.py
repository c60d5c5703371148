"""Known error messages, and what they mean."""

import re

from vitbench.records.errors import Cause

MORE_MEMORY = "Free some memory, or use a smaller --batch or fewer --jobs."
MORE_DISK = "Free some disk space, in the artifacts folder and in TMPDIR."
MACHINE_FAULTS = (
    (
        r"out of memory|MemoryError|bad_alloc|[Cc]an(no|')t allocate memory|_STATUS_ALLOC_FAILED|"
        r"Killed signal terminated",
        Cause.MEMORY,
        MORE_MEMORY,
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
        r"CUDA_HOME environment variable is not set|(cuda\w*|crt/\w+)\.h: No such file|cannot find -lcuda|"
        r"No such file or directory: '\S*nvcc'|"
        r"TritonMissing",
        Cause.MACHINE,
        "AOTI needs a CUDA toolkit and triton to compile for a GPU. Install them, and set CUDA_HOME.",
    ),
    (r"failed to open libnvrtc", Cause.MACHINE, "Add the folder of torch's libnvrtc to LD_LIBRARY_PATH."),
    (r"InvalidCxxCompiler|No working C\+\+ compiler", Cause.MACHINE, "Install g++, or set CXX."),
    (
        r"No module named '(setuptools|packaging|triton|sympy|networkx|jinja2)'",
        Cause.MACHINE,
        "torch's compiler needs that package. Install it with pip.",
    ),
    (
        r"no kernel image is available|driver on your system is too old|Found no NVIDIA driver|"
        r"driver version is insufficient|busy or unavailable|uncorrectable ECC",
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
    (
        r"inputs to control flow|Proxy object cannot be iterated|'Proxy' object|not Proxy|'len' is not supported",
        "symbolic_trace cannot follow code that looks at a tensor's shape or values. "
        "Move that code into a function under torch.fx.wrap, or use torch.export.",
    ),
    (
        r"[Dd]ata.dependent|Could not extract specialized integer",
        "The code depends on a tensor's values. Use torch.where or torch.cond, or state what holds with torch._check.",
    ),
    (
        r"FixedDimensionError",
        "Look for len(), int() or a comparison on that dimension, or leave it out of --dynamic.",
    ),
    (r"einops", "einops functions cannot be scripted. The layers in einops.layers.torch can."),
    (r"variable number of arguments", "TorchScript takes no *args or **kwargs. Name the arguments, or trace."),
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
    """Where the first line of a message would not say what happened."""
    if match := re.search(_MISSING_OPERATOR, message):
        return (
            f"It needs the operator {next(filter(None, match.groups())).replace('.', '::')}, which torch alone lacks."
        )
    guard = re.search(r"Guard failed: .*|Expected input at \S+shape\[\d+\]", message)
    if guard and (indexes := re.findall(r"(?:size\(\)|shape)\[(\d+)\]", guard[0])):
        names = [_IMAGE_DIMENSIONS.get(index, f"dimension {index}") for index in sorted(set(indexes))]
        return f"The exported program refuses that {' and '.join(names)}."
    return None
