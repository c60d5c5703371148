"""TorchScript's routes, its files and its errors."""

import contextlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from vitbench.formats.archive import Archive
from vitbench.formats.description import Format, RemovedFunctions, Route, Symptoms, TritonBackend
from vitbench.records.finding import Finding, Kind
from vitbench.records.user_file import FileFacts

_OPTIMISED = Finding(
    Kind.LOAD_FAILED,
    "It comes from torch.jit.optimize_for_inference, whose MKLDNN weights torch saves and cannot load.",
    "Save the scripted or frozen model, and call optimize_for_inference after loading it.",
)


def _recognise(file: Path, archive: Archive | None) -> FileFacts | None:
    if archive is None or "constants.pkl" not in archive.names:
        return None
    is_optimised = re.search(r"ops\.prim\.(ConstantMKLDNNTensor|mkldnn_convolution)", archive.text(r"code/.*\.py"))
    return FileFacts(
        saved_on=archive.saved_on(*(name for name in ("data.pkl", "constants.pkl") if name in archive.names)),
        if_unloadable=_OPTIMISED if is_optimised else None,
    )


def _reason(message: str) -> str | None:
    """Extracts the error line from a message of the TorchScript interpreter, which puts its own traceback first."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    if not lines or "in the TorchScript interpreter" not in lines[0]:
        return None
    return next((line for line in reversed(lines) if re.match(r"[\w.]+(Error|Exception)\b", line)), lines[-1])


def _being_scripted(frame: FrameType) -> Iterator[str]:
    """Yields a traceback line for the code that is being scripted. That code never runs, so it has no frame."""
    if frame.f_globals.get("__name__") != "torch.jit._recursive":
        return
    if "nn_module" in frame.f_locals:
        forward = inspect.unwrap(getattr(type(frame.f_locals["nn_module"]), "forward", len))
        with contextlib.suppress(OSError, TypeError, StopIteration):
            lines, first = inspect.getsourcelines(forward)
            number = next(number for number, line in enumerate(lines, first) if line.lstrip().startswith("def "))
            yield f'  File "{inspect.getfile(forward)}", line {number}, while scripting forward\n'
    elif hasattr(call := frame.f_locals.get("loc"), "highlight"):
        yield f"{call.highlight().splitlines()[0]}, while scripting this call\n"  # type: ignore[union-attr]


FORMAT = Format(
    "torchscript",
    routes=(
        Route("script", "model.pt"),
        Route("trace", "model.pt"),
        Route("freeze", "model.pt", only_when_pinned=True, most_gain=2.0),
        Route("fx", "model.pt", only_when_pinned=True, enters_torch_layers=False, most_gain=1.5),
    ),
    by_default=True,
    runs_in_cpp=True,
    tied_to="It needs torch or libtorch, with TorchScript. torch 2.16 has no public torch.jit.load.",
    triton=TritonBackend('backend: "pytorch"', "model.pt", "INTRA_OP_THREAD_COUNT", takes_only_tuples=True),
    kinds_of_file=("a TorchScript file",),
    recognise=_recognise,
    removed_functions=RemovedFunctions(
        ("torch.jit.script", "torch.jit.trace", "torch.jit.save", "torch.jit.load"),
        "has no public torch.jit.script, trace or save. This file was made with their private twins.",
        "Your own export script will fail on this torch. Move to aoti, or export with an older torch.",
    ),
    symptoms=Symptoms(
        remedies=(
            (r"variable number of arguments", "TorchScript takes no *args or **kwargs. Name the arguments, or trace."),
            (
                r"'torch\.jit' has no attribute '(script|trace|save|load|freeze)'|name '\w+' from 'torch\.jit'",
                "This torch has removed TorchScript's public functions. Move to aoti, or export with an older torch.",
            ),
        ),
        reason=_reason,
        places=_being_scripted,
    ),
)
