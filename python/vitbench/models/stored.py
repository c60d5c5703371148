"""Stores a model's tensors in a reference's folder, so that another process can rebuild it exactly."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import torch

from vitbench.models import checkpoint, heads
from vitbench.models.built import Built
from vitbench.models.weight_sets import Tensors
from vitbench.records.errors import UsageError
from vitbench.records.manifest import STATE_FILE, WEIGHTS_FILE


@dataclass(frozen=True)
class State:
    """A model's state besides its parameters and buffers. Most models have none."""

    loaded: Tensors | None = None
    """The tensors loaded from `--weights`, kept only if the model's code may derive other state from them."""
    tables: Tensors = field(default_factory=dict)


def tables_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Returns the tensors that the layers hold as plain attributes, by dotted name."""
    return {
        f"{path}.{name}": value
        for path, layer in module.named_modules()
        for name, value in vars(layer).items()
        if type(value) is torch.Tensor and value.layout is torch.strided and not value.is_meta
    }


def _tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict(chain(module.named_parameters(), module.named_buffers()))


def store_weights(built: Built, folder: str) -> None:
    def on_the_cpu(tensors: Tensors) -> Tensors:
        return {name: tensor.detach().cpu() for name, tensor in tensors.items()}

    torch.save(on_the_cpu(_tensors(built.module)), Path(folder, WEIGHTS_FILE))
    state = State(built.loaded, on_the_cpu(tables_of(built.module)))
    if state.loaded or state.tables:
        torch.save(vars(state), Path(folder, STATE_FILE))


def read_weights(folder: str) -> Tensors:
    weights: Tensors = torch.load(Path(folder, WEIGHTS_FILE), weights_only=True, mmap=True)
    return weights


def read_state(folder: str) -> State:
    file = Path(folder, WEIGHTS_FILE).resolve().with_name(STATE_FILE)  # `explain` links to a reference's weights.
    return State(**checkpoint.read_tensor_file(str(file))) if file.exists() else State()


def restore_weights(module: torch.nn.Module, folder: str) -> None:
    """Gives the module the reference's weights. Buffers that a call has made since are left alone."""
    stored = read_weights(folder)
    heads.fit_classes(module, stored)
    tensors = _tensors(module)
    if unfit := [name for name, value in stored.items() if name not in tensors or tensors[name].shape != value.shape]:
        raise UsageError(f"The model has changed since it was exported, at {unfit[0]}. Run `vitbench export` again.")
    for name, value in stored.items():
        tensors[name].data.copy_(value)


def restore_tables(module: torch.nn.Module, stored: Tensors) -> None:
    for key, table in tables_of(module).items():
        value = stored.get(key)
        if value is not None and value.shape == table.shape and not torch.equal(value.to(table), table):
            path, _, name = key.rpartition(".")
            setattr(module.get_submodule(path), name, value.to(table))
