"""Makes a model return what goes into and out of its modules."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import torch

from vitbench.records.job import Tap
from vitbench.worker.structure import Inputs

_MOST_VALUES = 8192
_CONTAINERS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)

Listener = Callable[[str, bool, str, Any], None]


@contextlib.contextmanager
def listening(model: torch.nn.Module, listener: Listener) -> Iterator[None]:
    """Reports each module's input and output. Hooks would be skipped by a symbolic trace, and turn off fast paths."""
    names = {id(module): name for name, module in model.named_modules() if name}
    call, callers = torch.nn.Module.__call__, [""]

    def tapped(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if (name := names.get(id(module))) is None:
            return call(module, *args, **kwargs)
        listener(name, True, callers[-1], next(iter([*args, *kwargs.values()]), None))
        callers.append(name)
        result = call(module, *args, **kwargs)
        listener(name, False, callers.pop(), result)
        return result

    torch.nn.Module.__call__ = tapped
    try:
        yield
    finally:
        torch.nn.Module.__call__ = call


def find_taps(model: torch.nn.Module, inputs: Inputs, *, inside_torch_layers: bool) -> tuple[Tap, ...]:
    """Lists the floating inputs and outputs of submodules, in call order. A module called twice gets no tap."""
    layers, taps = dict(model.named_modules()), list[Tap]()

    def add_tap(name: str, is_input: bool, author: str, value: Any) -> None:
        in_tuple = not is_input and isinstance(value, tuple) and bool(value)
        tensor = value[0] if in_tuple else value
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            taps.append(Tap(name, is_input, author, in_tuple, stride_of(tensor.shape)))

    def is_hidden(name: str) -> bool:
        """Tells whether the module lies inside one of torch.nn's own layers, other than a container."""
        parents = (layers[name[:end]] for end, letter in enumerate(name) if letter == ".")
        return any(
            type(layer).__module__.startswith("torch.nn") and not isinstance(layer, _CONTAINERS) for layer in parents
        )

    with listening(model, add_tap), torch.inference_mode():
        model(*inputs)
    calls = Counter((tap.module, tap.is_input) for tap in taps)
    return tuple(
        tap
        for tap in taps
        if calls[tap.module, tap.is_input] == 1
        and type(layers[tap.module]) is not torch.nn.Identity
        and (inside_torch_layers or not is_hidden(tap.module))
    )


def stride_of(shape: torch.Size) -> int:
    """Returns a sampling stride that is coprime with the shape, so that samples cover every channel and position."""
    values = max(1, shape.numel())
    return next(stride for stride in count(-(-values // _MOST_VALUES)) if math.gcd(stride, values) == 1)


def sample(value: Any, stride: int) -> Any:
    return value.flatten()[::stride].clone()


class Exposed(torch.nn.Module):
    """Wraps a model to return its result and a sample of each tap. A tap that was not reached is empty."""

    def __init__(self, model: torch.nn.Module, taps: Sequence[Tap]) -> None:
        super().__init__()
        self.model, self.taps, self.training = model, {(tap.module, tap.is_input): tap for tap in taps}, False

    def forward(self, *inputs: Any) -> tuple[Any, tuple[Any, ...]]:
        samples = {}

        def keep_sample(name: str, is_input: bool, _: str, value: Any) -> None:
            if (tap := self.taps.get((name, is_input))) is not None:
                samples[tap] = sample(value[0] if tap.in_tuple else value, tap.stride)

        with listening(self.model, keep_sample):
            result = self.model(*inputs)
        return result, tuple(samples[tap] if tap in samples else torch.zeros(0) for tap in self.taps.values())
