"""Chooses the probes of a reference: those that its promise needs, as far as eager has a sound answer to them."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vitbench.core.reference.answers.answer_book import Entry
from vitbench.core.reference.answers.recording import Recorder
from vitbench.core.reference.probes import shapes
from vitbench.core.reference.probes.argument_probes import ArgumentProbes
from vitbench.core.reference.probes.declared_shapes import DeclaredShapes
from vitbench.core.reference.probes.unusual_probes import UnusualProbes, in_other_layouts, without_nonfinite
from vitbench.core.reference.probes.users_images import with_users_images
from vitbench.records.answers import Varies
from vitbench.records.checklist import CheckItem, CheckOutcome, Topic
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.records.limits import MIN_PROBE_IMAGES
from vitbench.records.words import Precision
from vitbench.worker.probes import Answer, EagerCall, Probe
from vitbench.worker.refusals import reporting_refused_dynamic_shape
from vitbench.worker.structure import shapes_of

if TYPE_CHECKING:
    from vitbench.core.reference.making import ReferenceMaker

# At least this many drawn probes stay at the timed shape, however many images the probes at other batches hold.
_LEAST_TIMED_PROBES = 4
_MOST_DRAWS, _USERS_IMAGES_WITH_OTHER_ARGUMENTS = 5, 6


@dataclass(frozen=True)
class Chosen:
    promised: Sequence[Entry]
    """The probes within the promise, with those of the timed shape first."""
    hazards: Sequence[Entry]
    size_step: int
    findings: Sequence[Finding] = ()
    """Findings about what could not be checked."""
    not_applicable: Sequence[CheckItem] = ()


class ProbeChooser:
    """Chooses and records a reference's probes. `eager` must give the same answer to a probe every time."""

    def __init__(self, maker: "ReferenceMaker", recorder: Recorder, eager: EagerCall) -> None:
        self._maker, self._recorder, self._eager = maker, recorder, eager
        self._gaps: list[Finding] = []
        self._not_applicable: list[CheckItem] = []

    def choose(self, timed: Sequence[Probe], first: Answer, declared: DeclaredShapes | None) -> Chosen:
        """Records all the probes. `timed` holds the candidates at the timed shape, and `first` answers `timed[0]`."""
        maker, users = self._maker, [probe for probe in timed if probe.user_images]
        at_other_shapes = [self._redraw_if_tied(self._required(probe), None) for probe in maker.promised_probes(timed)]
        certain = len(users) + _LEAST_TIMED_PROBES
        usual = [self._recorder.record(timed[0], first), *map(self._required, timed[1:certain])]
        if declared is not None:
            sound = UnusualProbes(
                self._recorder, self._eager, without_nonfinite(usual)[0][0], maker.dtype, self._not_applicable
            )
            at_other_shapes += self._at_declared_shapes(declared, sound, users)
        batches = [
            entry.probe for entry in at_other_shapes if entry.probe.shape[1] == maker.size and _is_drawn_batch(entry)
        ]
        missing_images = MIN_PROBE_IMAGES - sum(probe.images for probe in batches)
        usual += map(self._required, timed[certain : len(users) + math.ceil(missing_images / timed[0].images)])
        finite, left_out = without_nonfinite(usual)
        if sum(not entry.probe.user_images for entry in usual) > sum(not entry.probe.user_images for entry in finite):
            reason = "eager's own answer is not finite"
            self._not_applicable.append(
                CheckItem(Topic.IMAGES, "some drawn images", CheckOutcome.DOES_NOT_APPLY, reason)
            )
        usual = finite

        # Every timed call is compared with the first probe, which is also the first to expose a plainly wrong file.
        usual[:1] = self._recorder.completed(usual[:1])
        unusual = UnusualProbes(self._recorder, self._eager, usual[0], maker.dtype, self._not_applicable)
        smallest = min([usual[0].probe, *batches], key=lambda probe: probe.images)
        plain = unusual.plain(maker.drawer.plain(*smallest.shape), smallest)
        varied = self._with_other_arguments(unusual, usual, at_other_shapes)
        promised = sorted([*usual, *at_other_shapes, *plain, *varied], key=lambda entry: not entry.probe.timed_shape)
        hazards = list(self._hazards(unusual, at_other_shapes))
        if maker.reference.precision is not Precision.FLOAT32:
            # A narrower type's noise has no factor of four to spare, so no right file would pass under a few runs.
            promised, hazards = self._recorder.completed(promised), self._recorder.completed(hazards)
        size_step = maker.patch if declared is None else declared.size_step
        return Chosen(promised, hazards, size_step, [*left_out, *self._gaps], self._not_applicable)

    def _with_other_arguments(
        self, unusual: UnusualProbes, usual: Sequence[Entry], at_other_shapes: Sequence[Entry]
    ) -> list[Entry]:
        """Records probes with other argument values: at the timed shape, in a batch of several, and at another size."""
        maker, first = self._maker, usual[0].probe
        arguments = ArgumentProbes(unusual, maker.tensor_names(first.inputs), takes_integers=maker.takes_other_integers)
        entries = arguments.around(first)
        # A budget is checked on the user's images alone, and one image may hide what a lost argument does to others.
        users = [entry.probe for entry in usual[1:] if entry.probe.user_images]
        for probe in users[:: max(1, math.ceil(len(users) * first.images / _USERS_IMAGES_WITH_OTHER_ARGUMENTS))]:
            entries += arguments.around(probe)
        drawn = [entry.probe for entry in at_other_shapes if not entry.probe.user_images]
        if first.images == 1 and (batches := [probe for probe in drawn if probe.images > 1]):
            entries += arguments.around(min(batches, key=lambda probe: probe.images))
        if resized := [probe for probe in drawn if probe.shape[1] != maker.size]:
            entries += arguments.around(resized[0], one_at_a_time=False)
        if not maker.reference.dynamic.none and maker.takes_other_integers:
            entries += arguments.from_the_factory(first, lambda shape: maker.probe(shape, 500, Varies.ARGUMENT))
        arguments.note_variety(usual)
        self._gaps += arguments.gaps
        return entries

    def _required(self, probe: Probe) -> Entry:
        """Answers a probe that the flags ask for, and that eager therefore may not refuse."""
        with reporting_refused_dynamic_shape(self._maker.reference, probe):
            answer = self._eager(probe.inputs) if probe.timed_shape else self._eager.with_checked_indexes(probe.inputs)
        return self._recorder.record(probe, answer)

    def _redraw_if_tied(self, entry: Entry, unusual: UnusualProbes | None) -> Entry:
        """Redraws a probe on which a tie leaves an output uncompared, because its shape may have no other probe."""
        for index in range(400, 400 + _MOST_DRAWS - 1):
            if all(entry.outputs) or entry.probe.user_images:
                break
            probe = self._maker.probe(entry.probe.shape, index, Varies.SHAPE)
            other = self._required(probe) if unusual is None else unusual.answered(probe)
            entry = other if isinstance(other, Entry) else entry
        return entry

    def _at_declared_shapes(
        self, declared: DeclaredShapes, unusual: UnusualProbes, users: Sequence[Probe]
    ) -> list[Entry]:
        """Records probes at the shapes that the file declares, and notes each free axis that could not be varied."""

        def accepted(probe: Probe) -> list[Entry]:
            tried.append(probe)
            if not (entries := unusual.where_it_applies(Topic.SHAPE, probe)):
                return []
            with_users = map(unusual.answered, with_users_images(probe, users))
            return [*entries, *(other for other in with_users if isinstance(other, Entry))]

        tried: list[Probe] = []
        maker = self._maker
        drawn = declared.drawn(lambda shape, index: maker.probe(shape, 300 + index, Varies.SHAPE), self._unpromised())
        entries = [self._redraw_if_tied(entry, unusual) for probe in drawn for entry in accepted(probe)]
        if maker.takes_other_integers:
            resized = declared.resized([entry.probe for entry in entries])
            entries += [entry for probe in resized for entry in accepted(probe)]
        for name, axes in declared.never_varied(tried).items():
            message = f"The file leaves {axes} of {name} free, and no probe could be made with another length there."
            remedy = "Give --dynamic with the shapes that you serve, or `--dynamic none` if you serve one."
            self._gaps.append(not_checked(Kind.UNCHECKED, f"{name}.shape", message, remedy))
        return entries

    def _unpromised(self) -> list[shapes.Shape]:
        maker = self._maker
        if not maker.takes_other_shapes:
            return []
        return list(shapes.unpromised(maker.reference, maker.size, maker.size_range, maker.patch))

    def _hazards(self, unusual: UnusualProbes, at_other_shapes: Sequence[Entry]) -> Iterator[Entry]:
        """Yields probes outside the promise: other shapes, other layouts and dtypes, and raw pixels."""
        maker, promised = self._maker, [shapes_of(entry.probe.inputs) for entry in at_other_shapes]
        for index, shape in enumerate(self._unpromised()):
            with contextlib.suppress(Exception):  # The model's own inputs may refuse it, or it may not fit in memory.
                probe = maker.probe(shape, 200 + index, Varies.OUTSIDE)
                if maker.drawer.differ(maker.timed, shape) and shapes_of(probe.inputs) not in promised:
                    yield from unusual.outside_the_promise(probe)
        yield from in_other_layouts(unusual.usual, maker.dtype)
        if maker.takes_other_shapes and (pixels := maker.drawer.raw_pixels(*maker.timed)) is not None:
            entry = unusual.answered(unusual.like_the_usual("pixels of 0 to 255", Varies.OUTSIDE, pixels))
            yield from [entry] if isinstance(entry, Entry) else []


def _is_drawn_batch(entry: Entry) -> bool:
    """Whether it holds drawn images at another batch size. A resized probe does not: it reuses the timed images."""
    return entry.probe.label == f"batch {entry.probe.images}" and not entry.probe.user_images and all(entry.outputs)
