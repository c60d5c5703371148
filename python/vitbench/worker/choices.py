"""The places where a model turns scores into a choice: a top-k, a sort, an argmax, a threshold.

Where two scores almost tie, rounding decides, and the answer jumps. Such a jump must not be taken for noise, or it
would excuse any error. So the noise is measured with the truth's choices held, and the ties are then broken on purpose.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from vitbench.records.limits import SIGMOID_ERROR

_SORTING_OPS = {"topk", "sort", "argsort", "nms"}
_ROUNDING_OPS = {"round", "floor", "ceil", "trunc", "sign"}
_OTHER_CHOICES = {
    *("argmax", "argmin", "max", "min", "kthvalue", "median", "bucketize", "to", "_to_copy"),
    *("gt", "ge", "lt", "le", "greater", "greater_equal", "less", "less_equal"),
}


@dataclass
class Choice:
    """One call of an operator that makes a discrete choice."""

    made: Any
    """The operator's result in the run that computed the truth."""
    rows: int | None
    """The number of items that it put in order, if it is a sort or a top-k."""
    scores: torch.Tensor | None = None
    """The scores that it was given in eager."""
    squares: torch.Tensor | None = None
    """The summed squared differences between the other runs' scores and `scores`."""


Key = tuple[str, tuple[int, ...], int]
Visit = Callable[[Key, torch.Tensor, Any, Callable[[torch.Tensor], Any], int], Any]
"""A callback from a call's key, scores, result, a function to rerun it on other scores, and its axis to a result."""


class _ChoiceInterceptor(TorchDispatchMode):
    """Lets `visit` replace the result of each operator that makes a discrete choice from floating scores."""

    supports_higher_order_operators = True

    def __init__(self, visit: Visit, on_sigmoid: Callable[[torch.Tensor], torch.Tensor] = lambda out: out) -> None:
        super().__init__()
        self._on_sigmoid = on_sigmoid
        self._visit, self._calls = visit, Counter[tuple[str, tuple[int, ...]]]()

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, operator.__name__.partition(".")[0]
        result, position = operator(*args, **kwargs), int(name == "nms")  # That one takes the boxes first.
        if name == "sigmoid":
            return self._on_sigmoid(result)
        if name not in _SORTING_OPS and name not in _ROUNDING_OPS and name not in _OTHER_CHOICES:
            return result
        scores = args[position]
        if not torch.is_tensor(scores) or not scores.is_floating_point() or not scores.numel() or scores.is_nested:
            return result
        if not any(_is_discrete(name, leaf) for leaf in tree_leaves(result)):
            return result
        named = {arg.name: value for arg, value in zip(operator._schema.arguments, args, strict=False)} | kwargs
        axis = named["dim"] if isinstance(named.get("dim"), int) else -1
        self._calls[name, tuple(scores.shape)] += 1
        key = name, tuple(scores.shape), self._calls[name, tuple(scores.shape)]
        return self._visit(
            key, scores, result, lambda other: operator(*args[:position], other, *args[position + 1 :], **kwargs), axis
        )


def _is_discrete(operator: str, result: Any) -> bool:
    """Tells whether a result is discrete. The scores that a top-k returns beside its indexes are not."""
    return torch.is_tensor(result) and (operator in _ROUNDING_OPS or not result.is_floating_point())


def _with_choice(operator: str, result: Any, other: Any) -> Any:
    """Returns `result` with its discrete tensors, such as indexes, replaced by those of `other`."""
    return tree_map(lambda old, new: new.to(old, copy=True) if _is_discrete(operator, old) else old, result, other)


def _key_without_batch(key: Key) -> Key:
    return key[0], key[1][1:], key[2]


class Choices:
    """The discrete choices that a model makes on one probe. Its context managers each wrap one call of the model."""

    def __init__(self, ever_moved: set[Key]) -> None:
        """`ever_moved` is shared by a model's probes, for on one of them rounding may happen to move no score."""
        self.by_place: dict[Key, Choice] = {}
        self._ever_moved = ever_moved
        self.has_a_sigmoid = False

    def noting(self) -> Any:
        """Returns a context that records each choice while the truth is computed."""

        def note(key: Key, _scores: torch.Tensor, result: Any, _repeat: Any, axis: int) -> Any:
            last = tree_leaves(result)[-1]
            rows = last.shape[axis] if key[0] in _SORTING_OPS and last.dim() else None
            self.by_place[key] = Choice(tree_map(lambda leaf: leaf.to("cpu", copy=True), result), rows)
            return result

        def note_a_sigmoid(result: torch.Tensor) -> torch.Tensor:
            self.has_a_sigmoid = True
            return result

        return _ChoiceInterceptor(note, note_a_sigmoid)

    def holding(self, run: int = 0) -> Any:
        """Returns a context that forces the truth's choices, and records how far rounding moves the scores.

        Each sigmoid is also off by its error, upwards in one run and downwards in the next.
        """
        error = SIGMOID_ERROR * (-1) ** run

        def hold(key: Key, scores: torch.Tensor, result: Any, _repeat: Any, _axis: int) -> Any:
            if (choice := self.by_place.get(key)) is None:
                return result
            if choice.scores is None:
                choice.scores = scores.to(torch.float32, copy=True)
                choice.squares = torch.zeros_like(choice.scores)
            else:
                choice.squares += (scores - choice.scores).nan_to_num_(0, 0, 0).square_()
            return _with_choice(key[0], result, choice.made)

        return _ChoiceInterceptor(
            hold, lambda result: (result + error).abs_() if result.dtype == torch.float32 else result
        )

    def that_can_change(self) -> dict[Key, Choice]:
        """Returns the choices whose scores rounding moves. One made from constants is the same in every file."""
        held = {key: choice.squares for key, choice in self.by_place.items() if choice.squares is not None}
        self._ever_moved.update(_key_without_batch(key) for key, squares in held.items() if squares.any())
        return {key: self.by_place[key] for key in held if _key_without_batch(key) in self._ever_moved}

    def breaking_ties(self, reach: Callable[[Choice], torch.Tensor], run: int) -> Any:
        """Returns a context that moves each score up or down by `reach(choice)` before the choice is made.

        Runs 0 and 1 push every two neighbours towards each other. The next four lift each score in turn over the three
        before it, so that each of several that tie for the last place of a top-k gets it. Later runs are random.
        """
        changing, generator = self.that_can_change(), torch.Generator().manual_seed(run)

        def shake(key: Key, scores: torch.Tensor, result: Any, repeat: Any, axis: int) -> Any:
            if key not in changing:
                return result
            if run < 6:
                ranks = scores.argsort(dim=axis, stable=True).argsort(dim=axis)
                up = (ranks + run) % (2 if run < 2 else 4) == 0
            else:
                up = torch.rand(scores.shape, generator=generator).to(scores.device)
            moved = scores.float() + reach(changing[key]) * (2 * up.float() - 1)
            return _with_choice(key[0], result, repeat(moved.to(scores.dtype) if key[0] == "nms" else moved))

        return _ChoiceInterceptor(shake)
