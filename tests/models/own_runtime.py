"""A format that vitbench does not know: a program of torch's, stored backwards."""

import io
from pathlib import Path

import torch


def wrap(program, engine):
    Path(engine).write_bytes(Path(program).read_bytes()[::-1])
    return engine


def save(model, example, folder):
    import tiny  # noqa: F401  As an exporter would import the model's library.

    torch.export.save(torch.export.export(model, example), folder / "program.pt2")
    return wrap(folder / "program.pt2", folder / "model.engine")


def save_plainly(model, example, folder):
    torch.jit.trace(model, example).save(folder / "model.pt")
    return folder / "model.pt"


def load(path, device):
    module = torch.export.load(io.BytesIO(Path(path).read_bytes()[::-1])).module()
    return lambda *tensors: torch.utils._pytree.tree_map(torch.Tensor.numpy, module(*tensors))


def load_badly(path, device):
    return lambda images: {}["logits"]
