"""Distinguishes a shape that the model refuses, which is a usage error, from a model that is broken."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator

import torch

from vitbench import models
from vitbench.models.built import first_line
from vitbench.records import memory
from vitbench.records.case import Reference, Size, size_text
from vitbench.records.errors import UsageError
from vitbench.worker.drawing import Drawer
from vitbench.worker.gpu_condition import gpu_condition
from vitbench.worker.probes import EagerCall, Probe

USUAL_SIDES = (224, 256, 384, 128, 96, 64, 48, 32, 28, 16, 8)


@contextlib.contextmanager
def reporting_refused_size(reference: Reference, size: Size) -> Iterator[None]:
    """Turns an error into a `UsageError` about the size, if the model fails at this size and runs at another."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        if not lacks_memory(error) and (other := _a_size_that_runs(reference, size)) not in (None, size):
            raise UsageError(
                f"It refuses the size {size_text(size)}: {first_line(error)} "
                f"It runs at {size_text(other or size)}. Give a --size that it takes."
            ) from error
        raise


def _a_size_that_runs(reference: Reference, refused: Size) -> Size | None:
    """Returns the first size at which the model runs on the CPU, trying `refused` first, or None."""
    with contextlib.suppress(Exception):
        asked = models.construct(reference, with_weights=False)
        plain = models.construct(dataclasses.replace(reference, size=None), with_weights=False)
        others = filter(None, [plain.own_size, *((side, side) for side in USUAL_SIDES)])
        for built, size in [(asked, refused), *((plain, size) for size in others)]:
            with contextlib.suppress(Exception):
                EagerCall(built.module.float(), "cpu", torch.float32).raw(Drawer(built).example(1, size))
                return size
    return None


@contextlib.contextmanager
def reporting_refused_dynamic_shape(reference: Reference, probe: Probe) -> Iterator[None]:
    """Turns eager's failure on a shape that `--dynamic` promises into a `UsageError`."""
    try:
        yield
    except Exception as error:
        if probe.timed_shape or lacks_memory(error):
            raise
        if "x" not in probe.label:
            refused, remedy = "batch", "Narrow --dynamic batch=MIN:MAX, or leave it out."
        else:
            refused, remedy = "height and width", "Narrow --dynamic size=MIN:MAX, or give each --size in its place."
        raise UsageError(
            f"--dynamic promises {probe.label}, and eager itself refuses that {refused}: {first_line(error)} {remedy}"
        ) from error


def lacks_memory(error: Exception) -> bool:
    """Tells whether an error means out of memory. On a full GPU any RuntimeError does, as CUDA libraries do not say."""
    if re.search(f"{memory.OUT_OF_MEMORY}|{memory.LIBRARY_CANNOT_START}", f"{type(error).__name__}: {error}"):
        return True
    return isinstance(error, RuntimeError) and memory.is_full(gpu_condition("cuda") or {})
