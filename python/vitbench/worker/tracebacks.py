"""The frames of an error, with the places in the model that TorchScript's compiler was at."""

import contextlib
import inspect
import traceback
from collections.abc import Iterator
from types import FrameType


def frames_of(error: BaseException) -> str:
    """Those of the error and then of its cause, so that the innermost come last."""
    lines = []
    for each in filter(None, [error, error.__cause__]):
        lines += traceback.format_tb(each.__traceback__)
        lines += [place for frame, _ in traceback.walk_tb(each.__traceback__) for place in _being_scripted(frame)]
    return "".join(lines)


def _being_scripted(frame: FrameType) -> Iterator[str]:
    """Scripting reads the model's code and never runs it, so no frame is the model's own."""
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
