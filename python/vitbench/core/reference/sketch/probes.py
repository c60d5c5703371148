"""Chooses the probes of a sketch, which cover a model's whole promise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from vitbench.core.reference import identity
from vitbench.core.reference.probes.anonymous import anonymous
from vitbench.core.reference.probes.other_values import other_values, with_values
from vitbench.core.reference.sketch import checksums
from vitbench.records.answers import Varies
from vitbench.records.sketch import ProbeSketch, Sketch, Sums
from vitbench.worker.drawing import PLAIN_IMAGES, with_images
from vitbench.worker.expected import Expected
from vitbench.worker.probes import Probe
from vitbench.worker.structure import shapes_of, tensors_of

_DRAWN_PROBES = 2


@dataclass(frozen=True)
class Questions:
    """The probes of a sketch. None of them holds anything of the user's images."""

    drawn: Sequence[Probe]
    others: Sequence[Probe]

    @classmethod
    def of(cls, checked: Sequence[Probe], *, may_be_real: bool, with_any_arguments: bool = True) -> "Questions":
        """Picks from the checked probes. `may_be_real` says that a factory drew them, so noise replaces the inputs.

        With `with_any_arguments`, other values are asked even where they change nothing, for they may on another side.
        """
        public = [probe for probe in checked if not probe.user_images]
        drawn = [probe for probe in public if probe.varies is Varies.DRAWN][: 1 if may_be_real else _DRAWN_PROBES]
        others = list({probe.label: probe for probe in reversed(public) if probe.varies is not Varies.DRAWN}.values())
        if may_be_real:
            drawn, others = list(map(_with_noise, drawn)), list(map(_with_noise, others))
        others.reverse()
        batches = [probe for probe in others if probe.varies is Varies.SHAPE and probe.images > 1]
        bases = [*drawn[:1], *sorted(batches, key=lambda probe: probe.images)[:1]] if with_any_arguments else []
        candidates = [*others, *(probe for base in bases for probe in _with_other_arguments(base))]
        unique = {identity.of_values(probe.inputs): probe for probe in reversed(candidates)}
        return cls(drawn, list(reversed(unique.values())))

    @property
    def every(self) -> list[Probe]:
        return [*self.drawn, *self.others]

    def sketch(
        self, weights: Sums, names: Sequence[str], answers: Iterator[Sequence[Expected | None] | None]
    ) -> Sketch | None:
        """Builds the sketch. `answers` has one item for each of `every`, None where eager has no sound answer."""
        drawn, promise = [], []
        for probe, answer in zip(self.every, answers, strict=True):
            outputs = None if answer is None else tuple(map(checksums.sketch_of, names, answer))
            if is_drawn := probe.varies is Varies.DRAWN:
                if answer is None:
                    return None
                drawn.append(tuple(map(checksums.first_form_of_a_sketch, names, answer)))
            label, shapes = "" if is_drawn else probe.label, tuple(shapes_of(probe.inputs))
            promise.append(ProbeSketch(label, probe.varies, shapes, _sums(probe), outputs))
        inputs = checksums.sums_of(tensors_of([probe.inputs for probe in self.drawn]))
        return Sketch(weights, inputs, tuple(drawn), tuple(promise)) if drawn else None


def _with_noise(probe: Probe) -> Probe:
    inputs = anonymous(probe.inputs, 0)
    return replace(
        probe, inputs=with_images(inputs, PLAIN_IMAGES[probe.label]) if probe.label in PLAIN_IMAGES else inputs
    )


def _with_other_arguments(base: Probe) -> Iterator[Probe]:
    by_place = [others for others in other_values(base.inputs, base.images).values() if others]
    for others in [*([other] for values in by_place for other in values), [values[0] for values in by_place]]:
        if others:
            words = " and ".join(other.words.format(f"argument {other.place + 1}") for other in others)
            label = words if base.timed_shape else f"{words} at {base.label}"
            yield replace(base, label=label, varies=Varies.ARGUMENT, inputs=with_values(base.inputs, others))


def _sums(probe: Probe) -> Sums:
    """Checksums a probe's inputs. Each tensor has a different factor, so that swapping two flags shows."""
    tensors = (tensor for tensor in tensors_of(probe.inputs) if not tensor.is_complex())
    return checksums.sums_of(tensor.float() * (1 + place / 7) for place, tensor in enumerate(tensors))
