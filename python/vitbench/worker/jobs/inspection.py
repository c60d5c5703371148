"""Asks a user's file which inputs it was made for."""

import re
from collections import Counter

import torch

from vitbench.records.formats import Format
from vitbench.records.job import FileFacts, InspectionJob
from vitbench.records.words import Precision
from vitbench.worker import compat
from vitbench.worker.formats import fx
from vitbench.worker.models import from_factory


def run(job: InspectionJob) -> FileFacts:
    """An ExportedProgram knows its inputs. Other files tell only the dtype that most of their weights have."""
    from_factory.make_importable(job.model)
    if job.format is Format.TORCHSCRIPT:
        module, inputs = compat.jit("load")(job.file, map_location="cpu"), []
        device = _baked_device(module)
    else:
        module, device = fx.load(job.file, "cpu"), None
        inputs = [node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder"]
    for images in inputs:
        if isinstance(images, torch.Tensor) and images.dim() == 4 and images.is_floating_point():
            batch, _, height, width = (int(side) if str(side).isdigit() else None for side in images.shape)
            return FileFacts(
                _precision(images.dtype), batch, (height, width) if height and width else None, images.device.type
            )
    values: Counter[torch.dtype] = Counter()
    for parameter in module.parameters():
        values[parameter.dtype] += parameter.numel()
    return FileFacts(_precision(values.most_common(1)[0][0]) if values else None, device=device)


def _baked_device(module: torch.nn.Module) -> str | None:
    """A trace keeps the device of each tensor that the model made, and loading does not move those."""
    kinds = set(re.findall(r'Device = prim::Constant\[value="(cpu|cuda)', str(module.inlined_graph)))
    return max(kinds, default=None)


def _precision(dtype: torch.dtype) -> Precision | None:
    return next((precision for precision in Precision if str(dtype) == f"torch.{precision}"), None)
