"""The frames of an error, with the places in the model that TorchScript's compiler was at."""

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
    if frame.f_code.co_name == "create_script_module_impl":
        forward = inspect.unwrap(getattr(type(frame.f_locals.get("nn_module")), "forward", len))
        if (code := getattr(forward, "__code__", None)) is not None:
            yield f'  File "{code.co_filename}", line {code.co_firstlineno}, while scripting forward\n'
    elif hasattr(call := frame.f_locals.get("loc"), "highlight"):
        yield f"{call.highlight().splitlines()[0]}, while scripting this call\n"  # type: ignore[union-attr]
