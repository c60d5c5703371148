"""The input checks that a shipped `load.py` puts around a format's loader.

This source is copied into that script, so it needs only torch. It holds no dataclass, because one cannot be made in a
script that is loaded by its path.
"""

import hashlib
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from vitbench.worker.expected import Expected, first_fault


class Takes:
    """Describes one tensor argument. A string in its shape names a dimension that may vary."""

    def __init__(self, dtypes: Sequence[str], shape: Sequence[int | str], layout: Sequence[int]) -> None:
        # Any other of the dtypes is cast to the first. The layout lists the dimensions from the outermost in memory.
        self.dtypes, self.shape, self.layout = dtypes, shape, layout


def guarded(
    function: Callable[..., Any], forms: Sequence[Any], sides: Mapping[str, Any], names: Sequence[str], device: str
) -> Callable[..., Any]:
    """Wraps `function` so that its arguments must fit one of `forms`, and its outputs are returned by name."""

    def call(*arguments: Any) -> Any:
        refusals = []
        for form in forms:
            try:
                inputs = _conform_argument(arguments, form, "arguments", dict(sides), device)
            except ValueError as refusal:
                refusals.append(refusal)
            else:
                with torch.no_grad():
                    return _by_name(function(*inputs), names)
        raise refusals[0]

    return call


def _conform_argument(value: Any, form: Any, place: str, sides: dict[str, Any], device: str) -> Any:
    """Checks a nested argument against `form`, and gives its tensors the file's device, dtype and layout."""
    if isinstance(form, Takes):
        _require_promised(value, form, place, sides)
        dense = value.to(device, getattr(torch, form.dtypes[0])).permute(form.layout).contiguous()
        aligned = dense.clone() if dense.data_ptr() % 16 else dense
        return aligned.permute([form.layout.index(dimension) for dimension in range(value.dim())])
    if isinstance(form, dict):
        if not isinstance(value, Mapping) or set(value) != set(form):
            raise ValueError(f"{place} must be a dict with the keys {list(form)}.")
        return {
            key: _conform_argument(value[key], part, f"{place}[{key!r}]", sides, device) for key, part in form.items()
        }
    if isinstance(form, list | tuple):
        if not isinstance(value, list | tuple) or len(value) != len(form):
            raise ValueError(f"{place} must be {len(form)} value(s).")
        return type(form)(
            _conform_argument(value[i], part, f"{place}[{i}]", sides, device) for i, part in enumerate(form)
        )
    if form is not ... and (isinstance(value, torch.Tensor) or value != form):
        raise ValueError(f"{place} must be {form!r}, the one value that the file was checked with.")
    return value


def _require_promised(value: Any, form: Takes, place: str, sides: dict[str, Any]) -> None:
    """Checks a tensor's dtype and shape. It narrows `sides`, so a named dimension is equal throughout one call."""
    if not isinstance(value, torch.Tensor):
        raise ValueError(f"{place} is a {type(value).__name__}, and must be a tensor.")
    if str(value.dtype).removeprefix("torch.") not in form.dtypes:
        raise ValueError(f"{place} is {value.dtype}, and must be {' or '.join(form.dtypes)}.")
    allowed = [sides[side] if isinstance(side, str) else [side] for side in form.shape]
    if value.dim() != len(allowed) or any(size not in sizes for size, sizes in zip(value.shape, allowed, strict=True)):
        wanted = ", ".join(map(str, form.shape))
        free = "".join(f", with {side} in {sides[side]}" for side in form.shape if isinstance(side, str))
        raise ValueError(f"{place} has the shape {list(value.shape)}, and must have [{wanted}]{free}.")
    sides.update({side: [size] for side, size in zip(form.shape, value.shape, strict=True) if isinstance(side, str)})


def _leaves(value: Any, name: str = "") -> list[tuple[str, torch.Tensor]]:
    """Flattens a nested result into (dotted name, tensor) pairs."""
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return [leaf for key, item in items for leaf in _leaves(item, f"{name}.{key}" if name else str(key))]
    if hasattr(value, "__dataclass_fields__"):
        return _leaves(vars(value), name)
    if isinstance(value, str | None):
        return []
    return [(name, torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None))]


def _by_name(result: Any, names: Sequence[str]) -> Any:
    """Returns the one output, or a dict by `names`. Outputs match by name if the names agree, else by position."""
    leaves = dict(_leaves(result))
    values = [leaves[name] for name in names] if set(leaves) == set(names) else list(leaves.values())
    named = dict(zip(names, values, strict=True))
    return named if len(names) > 1 else values[0]


def require_hardware(cpu_features: Sequence[str], cuda_capability: str | None, device: str) -> None:
    """Raises on other hardware, where compiled code would hit an illegal instruction and other files would differ."""
    here = {platform.machine(), *re.findall(r"\w+", Path("/proc/cpuinfo").read_text())}
    if lacking := [feature for feature in cpu_features if feature not in here]:
        raise RuntimeError(f"It was made for a CPU with {', '.join(lacking)}. Export it on this machine.")
    if cuda_capability and cuda_capability != "{}.{}".format(*torch.cuda.get_device_capability(device)):
        raise RuntimeError(f"It was compiled for CUDA capability {cuda_capability}. Export it on this GPU.")


def faults_of(load: Callable[[], Any], folder: Path, checksums: Mapping[str, str]) -> list[str]:
    """Checks the files against their checksums and the answers against pairs.pt, and returns what is wrong."""
    for name, checksum in checksums.items():
        if not (folder / name).is_file() or hashlib.sha256((folder / name).read_bytes()).hexdigest() != checksum:
            return [f"{name} is not the file that was checked."]
    model, pairs, faults = load(), torch.load(folder / "pairs.pt", weights_only=True), []
    for number, (inputs, probe) in enumerate(zip(pairs["inputs"], pairs["vitbench"]["probes"], strict=True), 1):
        names, answer = zip(*_leaves(model(*inputs)), strict=True)
        expected = [fields and Expected(**fields) for fields in probe["expected"]]
        if (fault := first_fault(names, answer, expected)) is not None:
            faults.append(f"Pair {number}: {fault}.")
    return faults
