"""Tells a failure that is torch's or vitbench's own from one that the model's code caused."""

import re

from vitbench.records.errors import Cause, Failure

TORCHS_FAULT = (
    "The fault is torch's, and the model need not change. Use another torch release or another format, "
    "and report it to PyTorch: `vitbench explain --repro` writes a script for that."
)
_INTERNAL = re.compile(
    r"INTERNAL ASSERT FAILED|[Pp]lease report a bug to PyTorch|InternalTorchDynamoError|InductorError|"
    r"LoweringException|CppCompileError"
)
_TORCH_IMPORT_ERROR = re.compile(
    r"No module named 'torch[.']|cannot import name '\w+' from (partially initialized module )?'torch[.']|"
    r"module 'torch(\.[\w.]+)?' has no attribute|/torch/\S+: undefined symbol"
)
_BUG_ERROR = re.compile(r"(Assertion|Import|ModuleNotFound|Name|UnboundLocal)Error")
_FRAME = re.compile(r'File "([^"<]+)", line \d+, in (\S+)')
_OUR_FRAME = re.compile(r'File "(?:[^"]*/)?vitbench/(\w+/[^"]*)", line \d+, in \S+\n(.*)')
_WORKER_CODE = re.compile(r"models/|core/reference/|(.*/)?worker/")
_COMPILERS = ("torch/_inductor/", "torch/_dynamo/", "torch/_functorch/", "torch/_export/serde/", "torch/_subclasses/")


def is_vitbench_bug(failure: Failure) -> bool:
    """Whether the error arose in vitbench's worker code: not in the model or a call of it, nor as a refusal."""
    frames = list(_OUR_FRAME.finditer(failure.detail))
    if failure.cause is not Cause.RAISED or failure.where is not None or not frames or is_torch_bug(failure):
        return False
    (path, line), below = frames[-1].groups(), failure.detail[frames[-1].end() :]
    is_in_a_worker = _WORKER_CODE.match(path) is not None
    return is_in_a_worker and not line.strip().startswith("raise ") and "torch/nn/modules/" not in below


def is_torch_bug(failure: Failure) -> bool:
    """Whether the error is a bug in torch. An import error or assertion counts only if torch's code raised it."""
    if _INTERNAL.search(failure.reason):
        return True
    # A module's __getattr__ raises on behalf of whoever asked.
    files = [file for file, function in _FRAME.findall(failure.detail) if function != "__getattr__"]
    innermost = next((file for file in reversed(files) if not file.startswith("importlib/")), "")
    if _TORCH_IMPORT_ERROR.search(failure.reason):
        return innermost.startswith("torch/")
    # torch's exporter also refuses model code by assertions, but those have a message and point to the model's line.
    refusal = failure.where is not None and re.match(r"AssertionError: \S", failure.reason) is not None
    return innermost.startswith(_COMPILERS) and _BUG_ERROR.match(failure.reason) is not None and not refusal
