"""Builds a library's model without drawing the random weights that stored ones are about to replace."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

_DRAWS = {
    "torch.nn.init": ("uniform_", "normal_", "trunc_normal_", "kaiming_uniform_", "kaiming_normal_", "xavier_uniform_"),
    "timm.layers.weight_init": ("_trunc_normal_",),
}


@contextlib.contextmanager
def skip_random_init(kind: type = torch.Tensor) -> Iterator[None]:
    """Makes random initialisers write zeros into tensors of type `kind`.

    It is for libraries only: a user's code may keep a random tensor where no stored weight can replace it.
    """
    places = [(sys.modules.get(module), name) for module, names in _DRAWS.items() for name in names]
    draws = {place: getattr(*place) for place in places if hasattr(*place)}

    def zeroing(draw: Callable[..., Any]) -> Callable[..., Any]:
        # A module that is first imported meanwhile keeps this function, which must then draw again.
        return lambda tensor, *args, **kwargs: (
            _zeroed(tensor) if draws and isinstance(tensor, kind) else draw(tensor, *args, **kwargs)
        )

    for (module, name), draw in draws.items():
        setattr(module, name, zeroing(draw))
    try:
        yield
    finally:
        while draws:
            (module, name), draw = draws.popitem()
            setattr(module, name, draw)


def _zeroed(tensor: torch.Tensor) -> torch.Tensor:
    tensor.detach().zero_()
    return tensor
