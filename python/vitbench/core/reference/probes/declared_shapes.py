"""Chooses which of a file's declared shapes to try: small, odd and large ones, and mixtures of them."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count, cycle

import torch
from torch.utils._pytree import tree_leaves

from vitbench.core.reference.probes import shapes
from vitbench.records.answers import Varies
from vitbench.records.promise import Axis, Declared
from vitbench.worker.drawing import channel_axis, images_in
from vitbench.worker.probes import Probe
from vitbench.worker.structure import Inputs, map_tensors, shapes_of, tensors_of

Place = tuple[int, int]
"""The index of a tensor in a call, and the index of one of its axes."""

# A cheap model is tried further out, as long as one call stays within these.
_MOST_FLOPS, _MOST_VALUES = 2e10, 1 << 23
_LARGE_BATCHES, _LARGE_FACTORS = (8, 17, 33, 65), (2, 4)


def _by_place(declared: Declared, inputs: Inputs) -> dict[Place, Axis]:
    """Maps each (tensor, axis) of the model's inputs to what the file declares for it."""
    leaves = tree_leaves(inputs)
    tensors = {leaf: place for place, leaf in enumerate(i for i, value in enumerate(leaves) if torch.is_tensor(value))}
    sources = list(tensors if declared.sources is None else declared.sources)
    if len(sources) != len(declared.shapes):  # Its other inputs are no tensors.
        sources = [source for source in sources if source in tensors]
    return {
        (tensors[source], index): axis
        for source, shape in zip(sources, declared.shapes, strict=False)
        if source in tensors and shape is not None and len(shape) == leaves[source].dim()
        for index, axis in enumerate(shape)
    }


class DeclaredShapes:
    def __init__(
        self,
        declared: Sequence[Declared],
        timed: Sequence[Probe],
        names: Sequence[str],
        patch: int,
        flops: int | None,
        output_values: int,
    ) -> None:
        """`declared[0]` belongs to the file. Any other belongs to an older file that stands in for the model.

        `flops` and `output_values` describe one call at the timed shape, and limit how large the probes get.
        """
        self._timed, self._names = [probe for probe in timed if probe.varies is Varies.DRAWN] or timed, names
        self._usual = self._timed[0]
        self._axes_by_file = [_by_place(file, self._usual.inputs) for file in declared]
        self._axes, self._seen = self._axes_by_file[0], [shapes_of(self._usual.inputs)]
        free = [axis for shape in declared[0].shapes for axis in shape or () if axis.least != axis.most]
        # The file has an input that the model lacks, or one of another rank.
        self._has_an_unplaced_axis = len(free) > sum(axis.least != axis.most for axis in self._axes.values())
        self._has_guards = any(file.has_guards for file in declared)
        self._batch_and_side_axes = self._image_axes()
        self.size_step = math.lcm(patch, *(axis.step for axis in self._batch_and_side_axes[1:]))
        values = output_values + self._usual_values()
        self._max_growth = min(_MOST_FLOPS / (flops or _MOST_FLOPS), _MOST_VALUES / max(1, values))

    def drawn(self, draw: Callable[[shapes.Shape, int], Probe], more: Sequence[shapes.Shape]) -> Iterator[Probe]:
        """Yields probes that the model's input function draws at other batches and sizes which the file accepts."""
        for index, shape in enumerate(dict.fromkeys([*self._batches_and_sizes(), *more])):
            probe = None
            with contextlib.suppress(Exception):  # The inputs may refuse it.
                probe = draw(shape, index)
            if probe is not None and self._is_new_and_declared(probe.inputs):
                yield probe

    def resized(self, drawn: Sequence[Probe]) -> Iterator[Probe]:
        """Yields probes that resize each free axis alone, then equally long axes together, since eager may tie them."""
        usual = shapes_of(self._usual.inputs)
        followed = {
            (tensor, index)
            for probe in drawn
            for tensor, index in self._axes
            if len(actual := shapes_of(probe.inputs)) == len(usual) and actual[tensor][index] != usual[tensor][index]
        }
        named: dict[object, list[Place]] = {}
        alike: dict[object, list[Place]] = {}
        for place, axis in self._axes.items():
            if axis.least != axis.most:
                named.setdefault((axis.name or place, usual[place[0]][place[1]]), []).append(place)
                alike.setdefault((usual[place[0]][place[1]], place in followed), []).append(place)
        is_tied = any(axis.follows for axes in self._axes_by_file for axis in axes.values())
        for places in [*([] if is_tied else named.values()), *alike.values()]:
            if all(self._axes[place].follows for place in places):
                continue
            axis, length = self._axes[places[0]], usual[places[0][0]][places[0][1]]
            if not followed.issuperset(places):
                lengths = self._lengths(axis, length, axis.step)
            else:
                lengths = self._lengths(axis, length, axis.step)[1:2] if len(usual) > 1 and not places[0][1] else []
            for other in lengths:
                if self._is_new_and_declared(inputs := self._with_length(places, other)):
                    yield self._probe_of(inputs, places, other)

    def never_varied(self, tried: Sequence[Probe]) -> dict[str, str]:
        """Maps each tensor's name to a description of its free axes that none of these probes varied."""
        usual, axes = self._seen[0], dict[str, list[str]]()
        probed = [actual for probe in tried if len(actual := shapes_of(probe.inputs)) == len(usual)]
        for (tensor, index), axis in self._axes.items():
            others = (
                file_axes.get((tensor, index), axis) for file_axes in self._axes_by_file
            )  # An older file may fix it.
            is_free = all(other.least != other.most and not other.follows for other in others)
            if is_free and all(actual[tensor][index] == usual[tensor][index] for actual in probed):
                axes.setdefault(self._names[tensor], []).append(f"axis {index}")
        unplaced = {"its inputs": "some axes"} if self._has_an_unplaced_axis else {}
        return {name: " and ".join(labels) for name, labels in axes.items()} | unplaced

    def _usual_values(self) -> int:
        return sum(tensor.numel() for tensor in tensors_of(self._usual.inputs))

    def _image_axes(self) -> list[Axis]:
        """Returns the declared batch, height and width axes of the images."""
        tensors, images = tensors_of(self._usual.inputs), images_in(self._usual.inputs)
        place = next((place for place, tensor in enumerate(tensors) if images and tensor is images[0]), 0)
        rank = tensors[place].dim()
        if (
            not images
        ):  # As with packed patches. The factory is asked at other sizes, and its answers must fit the file.
            return [self._axes.get((place, 0), Axis()), Axis(), Axis()]
        last = rank - 1 - (channel_axis(tensors[place]) == -1)
        return [self._axes.get((place, index), Axis()) for index in (0, last - 1, last)]

    def _lengths(self, axis: Axis, usual: int, step: int) -> list[int]:
        """Returns a small length, an odd number of steps and a large length, limited by attention's steep cost."""
        factor = max(n for n in _LARGE_FACTORS if n == _LARGE_FACTORS[0] or n**4 <= self._max_growth)
        least = max(-(-axis.least // step), 1 if step == 1 else min(2, usual // step))
        most = (axis.most or math.inf) / step
        wanted = (least, (usual // step + 1 + (usual == step)) | 1, max(factor * usual // step, least + 3))
        return [int(max(least, min(steps, most))) * step if axis.least != axis.most else usual for steps in wanted]

    def _batches_and_sizes(self) -> Iterator[shapes.Shape]:
        (batch, size), (of_batch, *of_sides) = self._usual.shape, self._batch_and_side_axes
        large = max(n for n in _LARGE_BATCHES if n == _LARGE_BATCHES[0] or n <= self._max_growth * batch)
        large = min(max(large, batch + 1), of_batch.most or max(large, batch + 1)) // of_batch.step * of_batch.step
        yield from ((n, size) for n in (of_batch.least, 2, 3, large))
        heights, widths = (self._lengths(axis, side, self.size_step) for axis, side in zip(of_sides, size, strict=True))
        halves = [
            max(lengths[0], side // 2 // self.size_step * self.size_step)
            for lengths, side in zip((heights, widths), size, strict=True)
        ]
        yield from ((batch, sides) for sides in zip(heights, widths, strict=True))
        yield batch, (halves[0], widths[2])
        yield next((n for n in (3, 2) if of_batch.takes(n)), batch), (heights[1], halves[1])
        yield batch, (size[1], size[0])
        if not self._has_guards and self.size_step > 1:
            yield from ((batch, (size[0] + more, size[1] + other)) for more, other in ((3, 1), (1, 1)))

    def _is_new_and_declared(self, inputs: Inputs) -> bool:
        """Whether the inputs' shapes are new and every file accepts them. The shapes are remembered as seen."""
        actual, usual = shapes_of(inputs), self._seen[0]
        if actual in self._seen or [*map(len, actual)] != [*map(len, usual)]:
            return False
        self._seen.append(actual)
        for axes in self._axes_by_file:
            lengths: dict[object, int] = {}
            for (tensor, index), axis in axes.items():
                # The file takes the timed shape, whatever it says. Some give one name to axes of unlike lengths.
                length, timed = actual[tensor][index], usual[tensor][index]
                is_taken = length == timed or axis.takes(length)
                if not is_taken or lengths.setdefault((axis.name or (tensor, index), timed), length) != length:
                    return False
            if not axes or not all(self._matches_leader(place, axes, actual) for place in axes if axes[place].follows):
                return False
        return True

    def _matches_leader(self, place: Place, axes: dict[Place, Axis], actual: Sequence[Sequence[int]]) -> bool:
        """Whether a derived axis is still as long as one of the free axes that it equals at the timed shape."""
        usual = self._seen[0]
        leaders = [
            actual[tensor][index]
            for (tensor, index), axis in axes.items()
            if not axis.follows and axis.least != axis.most and usual[tensor][index] == usual[place[0]][place[1]]
        ]
        return not leaders or actual[place[0]][place[1]] in leaders

    def _with_length(self, places: Sequence[Place], length: int) -> Inputs:
        """Resizes these axes of the usual inputs. Longer ones are filled from other probes, to avoid mere repeats."""
        usual = shapes_of(self._usual.inputs)
        donors = [tensors_of(probe.inputs) for probe in self._timed if shapes_of(probe.inputs) == usual]
        numbers = count()

        def resized(_: torch.Tensor) -> torch.Tensor:
            number = next(numbers)
            parts = [donor[number] for donor in donors]
            for index in (index for tensor, index in places if tensor == number):
                needed, turns = -(-length // usual[number][index]), cycle(parts)
                parts = [torch.cat([next(turns) for _ in range(needed)], index).narrow(index, 0, length)]
            return parts[0].clone(memory_format=torch.contiguous_format)

        inputs: Inputs = map_tensors(resized, self._usual.inputs)
        return inputs

    def _probe_of(self, inputs: Inputs, places: Sequence[Place], length: int) -> Probe:
        label = f"length {length} in " + " and ".join(
            f"axis {index} of {self._names[tensor]}" for tensor, index in places
        )
        batch, size = self._usual.shape
        if (images := next(iter(images_in(inputs)), None)) is not None and images.dim() > 3:
            batch, size = len(images), shapes.image_size(images) or size
        return dataclasses.replace(
            self._usual,
            label=label,
            inputs=inputs,
            images=batch,
            shape=(batch, size),
            timed_shape=False,
            varies=Varies.SHAPE,
            user_images=(),
        )
