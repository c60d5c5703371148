"""Which shapes to try among those that a file declares: small, odd and large ones, and unlike ones together."""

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
"""Which tensor of a call, and which of its axes."""

# A cheap model is tried further out, as long as one call stays within these.
_MOST_FLOPS, _MOST_VALUES = 2e10, 1 << 23
_LARGE_BATCHES, _LARGE_FACTORS = (8, 17, 33, 65), (2, 4)


def _by_place(declared: Declared, inputs: Inputs) -> dict[Place, Axis]:
    leaves = tree_leaves(inputs)
    tensors = {leaf: place for place, leaf in enumerate(i for i, each in enumerate(leaves) if torch.is_tensor(each))}
    sources = list(tensors if declared.sources is None else declared.sources)
    if len(sources) != len(declared.shapes):  # Its other inputs are no tensors.
        sources = [each for each in sources if each in tensors]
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
        """The first that is declared is the file's. Any other is of an older file that stands in for the model.

        `flops` and `output_values` are those of one call at the timed shape, and say how far out it is cheap to go.
        """
        self._timed, self._names = [probe for probe in timed if probe.varies is Varies.DRAWN] or timed, names
        self._usual = self._timed[0]
        self._every = [_by_place(each, self._usual.inputs) for each in declared]
        self._axes, self._seen = self._every[0], [shapes_of(self._usual.inputs)]
        free = [axis for shape in declared[0].shapes for axis in shape or () if axis.least != axis.most]
        # The file has an input that the model lacks, or one of another rank.
        self._has_an_unplaced_axis = len(free) > sum(axis.least != axis.most for axis in self._axes.values())
        self._has_guards = any(each.has_guards for each in declared)
        self._of_images = self._image_axes()
        self.size_step = math.lcm(patch, *(axis.step for axis in self._of_images[1:]))
        values = output_values + self._usual_values()
        self._room = min(_MOST_FLOPS / (flops or _MOST_FLOPS), _MOST_VALUES / max(1, values))

    def drawn(self, draw: Callable[[shapes.Shape, int], Probe], more: Sequence[shapes.Shape]) -> Iterator[Probe]:
        """At other batches and sizes, as the model's own inputs follow them."""
        for index, shape in enumerate(dict.fromkeys([*self._batches_and_sizes(), *more])):
            probe = None
            with contextlib.suppress(Exception):  # The inputs may refuse it.
                probe = draw(shape, index)
            if probe is not None and self._is_new_and_declared(probe.inputs):
                yield probe

    def resized(self, drawn: Sequence[Probe]) -> Iterator[Probe]:
        """Each free axis on its own, and those of one length together, for eager may tie what the file does not."""
        usual = shapes_of(self._usual.inputs)
        followed = {
            (tensor, index)
            for probe in drawn
            for tensor, index in self._axes
            if len(own := shapes_of(probe.inputs)) == len(usual) and own[tensor][index] != usual[tensor][index]
        }
        named: dict[object, list[Place]] = {}
        alike: dict[object, list[Place]] = {}
        for place, axis in self._axes.items():
            if axis.least != axis.most:
                named.setdefault((axis.name or place, usual[place[0]][place[1]]), []).append(place)
                alike.setdefault((usual[place[0]][place[1]], place in followed), []).append(place)
        is_tied = any(axis.follows for axes in self._every for axis in axes.values())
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
        """The free axes that none of these probes gave another length, in words, by the name of their tensor."""
        usual, axes = self._seen[0], dict[str, list[str]]()
        every = [own for probe in tried if len(own := shapes_of(probe.inputs)) == len(usual)]
        for (tensor, index), axis in self._axes.items():
            others = (own.get((tensor, index), axis) for own in self._every)  # An older file may fix it.
            is_free = all(other.least != other.most and not other.follows for other in others)
            if is_free and all(own[tensor][index] == usual[tensor][index] for own in every):
                axes.setdefault(self._names[tensor], []).append(f"axis {index}")
        unplaced = {"its inputs": "some axes"} if self._has_an_unplaced_axis else {}
        return {name: " and ".join(own) for name, own in axes.items()} | unplaced

    def _usual_values(self) -> int:
        return sum(each.numel() for each in tensors_of(self._usual.inputs))

    def _image_axes(self) -> list[Axis]:
        """Their batch, height and width."""
        tensors, images = tensors_of(self._usual.inputs), images_in(self._usual.inputs)
        place = next((place for place, each in enumerate(tensors) if images and each is images[0]), 0)
        rank = tensors[place].dim()
        if (
            not images
        ):  # As with packed patches. The factory is asked at other sizes, and its answers must fit the file.
            return [self._axes.get((place, 0), Axis()), Axis(), Axis()]
        last = rank - 1 - (channel_axis(tensors[place]) == -1)
        return [self._axes.get((place, index), Axis()) for index in (0, last - 1, last)]

    def _lengths(self, axis: Axis, usual: int, step: int) -> list[int]:
        """A small one, an odd number of steps, and a large one. Attention's cost grows fast with a length."""
        factor = max(each for each in _LARGE_FACTORS if each == _LARGE_FACTORS[0] or each**4 <= self._room)
        least = max(-(-axis.least // step), 1 if step == 1 else min(2, usual // step))
        most = (axis.most or math.inf) / step
        wanted = (least, (usual // step + 1 + (usual == step)) | 1, max(factor * usual // step, least + 3))
        return [int(max(least, min(each, most))) * step if axis.least != axis.most else usual for each in wanted]

    def _batches_and_sizes(self) -> Iterator[shapes.Shape]:
        (batch, size), (of_batch, *of_sides) = self._usual.shape, self._of_images
        large = max(each for each in _LARGE_BATCHES if each == _LARGE_BATCHES[0] or each <= self._room * batch)
        large = min(max(large, batch + 1), of_batch.most or max(large, batch + 1)) // of_batch.step * of_batch.step
        yield from ((each, size) for each in (of_batch.least, 2, 3, large))
        heights, widths = (self._lengths(axis, side, self.size_step) for axis, side in zip(of_sides, size, strict=True))
        halves = [
            max(own[0], side // 2 // self.size_step * self.size_step)
            for own, side in zip((heights, widths), size, strict=True)
        ]
        yield from ((batch, each) for each in zip(heights, widths, strict=True))
        yield batch, (halves[0], widths[2])
        yield next((each for each in (3, 2) if of_batch.takes(each)), batch), (heights[1], halves[1])
        yield batch, (size[1], size[0])
        if not self._has_guards and self.size_step > 1:
            yield from ((batch, (size[0] + more, size[1] + other)) for more, other in ((3, 1), (1, 1)))

    def _is_new_and_declared(self, inputs: Inputs) -> bool:
        own, usual = shapes_of(inputs), self._seen[0]
        if own in self._seen or [*map(len, own)] != [*map(len, usual)]:
            return False
        self._seen.append(own)
        for axes in self._every:
            lengths: dict[object, int] = {}
            for (tensor, index), axis in axes.items():
                # The file takes the timed shape, whatever it says. Some give one name to axes of unlike lengths.
                length, timed = own[tensor][index], usual[tensor][index]
                is_taken = length == timed or axis.takes(length)
                if not is_taken or lengths.setdefault((axis.name or (tensor, index), timed), length) != length:
                    return False
            if not axes or not all(self._keeps_up(place, axes, own) for place in axes if axes[place].follows):
                return False
        return True

    def _keeps_up(self, place: Place, axes: dict[Place, Axis], own: Sequence[Sequence[int]]) -> bool:
        """An axis that follows another is taken to follow one that is as long as it is."""
        usual = self._seen[0]
        leaders = [
            own[tensor][index]
            for (tensor, index), axis in axes.items()
            if not axis.follows and axis.least != axis.most and usual[tensor][index] == usual[place[0]][place[1]]
        ]
        return not leaders or own[place[0]][place[1]] in leaders

    def _with_length(self, places: Sequence[Place], length: int) -> Inputs:
        """A longer axis is filled from other probes, so that no image or token merely repeats."""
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
        label = f"length {length} in " + " and ".join(f"axis {index} of {self._names[own]}" for own, index in places)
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
