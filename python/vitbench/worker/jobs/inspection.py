"""Asks a user's file which inputs it was made for."""

from collections import Counter
from typing import Any

import torch

from vitbench.records.formats import Format
from vitbench.records.job import FileFacts, InspectionJob
from vitbench.records.words import Precision
from vitbench.worker import compat
from vitbench.worker.formats import fx
from vitbench.worker.models import from_factory


def run(job: InspectionJob) -> FileFacts:
    from_factory.make_importable(job.model)
    if job.format is Format.TORCHSCRIPT:
        module, example = compat.load_with_traced_inputs(job.file)
        traced = [tensor for tensor in example if isinstance(tensor, torch.Tensor)]
        return _facts(traced, list(module.parameters()), binding=False)
    module = fx.load(job.file, "cpu")
    values = [node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder"]
    return _facts(
        [value for value in values if isinstance(value, torch.Tensor)], list(module.parameters()), binding=True
    )


def _facts(inputs: list[Any], parameters: list[Any], *, binding: bool) -> FileFacts:
    images = next((tensor for tensor in inputs if tensor.dim() == 4 and tensor.is_floating_point()), None)
    weighed = Counter[str]()
    for tensor in parameters if images is None else [images]:
        weighed[str(tensor.dtype).removeprefix("torch.")] += 1 if images is not None else tensor.numel()
    precision = next((Precision(name) for name, _ in weighed.most_common(1) if name in map(str, Precision)), None)
    if images is None:
        return FileFacts(precision=precision)
    batch, _, height, width = (int(side) if str(side).isdigit() else None for side in images.shape)
    size = (height, width) if height and width else None
    return FileFacts(precision, batch, size, images.device.type if binding else None, binding)
