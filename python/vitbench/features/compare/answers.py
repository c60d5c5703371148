"""Whether a model's own answers have moved between two results. Every other check holds a file against its own day."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from vitbench.features.compare.outcomes import SAME, Compared, not_compared
from vitbench.records.answers import Varies
from vitbench.records.checklist import CheckOutcome
from vitbench.records.finding import Kind
from vitbench.records.limits import CHECKSUM_TOLERANCE, MAX_ANSWER_SHIFT, PIXEL_CHECKSUM_TOLERANCE
from vitbench.records.result import Shift
from vitbench.records.sketch import OutputSketch, OutputSketches, ProbeSketch, Sketch, Sums
from vitbench.records.words import listed

_ANSWERS = "The model's answers are"
_OTHER_INPUTS = not_compared(
    _ANSWERS, "the two sides drew other inputs for the same weights", "Have its inputs() give the same values on both."
)


@dataclass(frozen=True)
class Move:
    labels: tuple[str, str]
    """The probe's label on each side. They are empty for a drawn probe at the timed shape."""
    how: str


def compared(old: Sketch | None, new: Sketch | None) -> Compared:
    if old is None or new is None:
        return not_compared(_ANSWERS, "one of the two results keeps none, as one of an earlier vitbench does not")
    if has_new_weights(old, new):
        message = "A file of weights has other content, so the model's answers are not compared."
        return Compared(CheckOutcome.DOES_NOT_APPLY, Shift.NEW_WEIGHTS, message)
    if not are_alike(old.inputs, new.inputs):
        return _OTHER_INPUTS
    if moved := list(moves(old, new)):
        return _of_moves(old, new, moved)
    if _has_an_output_left_out(old, new):
        return not_compared(_ANSWERS, "a sort or a tie decides an output's rows on one side only")
    if old.promise is None or new.promise is None:
        known = new if old.promise is None else old
        if (
            known.promise is None
            or known.preprocessing
            or any(probe.varies in (Varies.SHAPE, Varies.ARGUMENT) for probe in known.promise)
        ):
            what = "The model's preprocessing and its answers at other shapes and arguments are"
            return not_compared(what, "an earlier vitbench stored one of the two results, and kept none of those")
        return SAME
    if old.preprocessing_failed or new.preprocessing_failed or (new.preprocessing and not old.preprocessing):
        why = "on one side there is none, or it fails on a drawn picture"
        return not_compared("The model's preprocessing is", why, "Have it take any RGB image of Pillow's.")
    if old.preprocessing and not (
        new.preprocessing and are_alike(old.preprocessing, new.preprocessing, PIXEL_CHECKSUM_TOLERANCE)
    ):
        message = "Its preprocessing makes other values of the same picture."
        return Compared(CheckOutcome.FAILED, Kind.ANSWERS_CHANGED, message)
    gone, added = (
        [probe for probe in one.promise or () if not _partner(probe, other)] for one, other in ((old, new), (new, old))
    )
    if {probe.label for probe in gone} & {probe.label for probe in added}:
        return _OTHER_INPUTS
    if lone := [probe.label for probe in (*gone, *added) if probe.varies == Varies.ARGUMENT]:
        return not_compared(
            f"The model's answers with {listed(lone, 3)} are", "only one side treats those values apart"
        )
    return SAME


def has_new_weights(old: Sketch, new: Sketch) -> bool:
    """One file must have taken another's place. To read one more, or one fewer, is a change to the model's code."""
    if are_alike(old.weights, new.weights) or old.weight_files is None or new.weight_files is None:
        return False
    before, after = set(old.weight_files), set(new.weight_files)
    return bool(before - after) and bool(after - before)


def needs_shared_weights(old: Sketch, new: Sketch) -> bool:
    """The sums do not see two layers that have exchanged their weights, so answers that moved count too."""
    return not has_new_weights(old, new) and (not are_alike(old.weights, new.weights) or any(moves(old, new)))


def are_alike(old: Sums, new: Sums, rounding: float = CHECKSUM_TOLERANCE) -> bool:
    """Another machine may round a seeded number the other way."""
    gaps = (abs(one - other) for one, other in zip(old.sums, new.sums, strict=True))
    return old.values == new.values and max(gaps) <= rounding * old.norm


def moves(old: Sketch, new: Sketch) -> Iterator[Move]:
    """One for each probe whose answer has moved, with the timed shape first."""
    drawn = [how for before, after in zip(old.probes, new.probes, strict=False) for how in _moves(before, after)]
    yield from (Move(("", ""), how) for _, how in sorted(drawn, reverse=True)[:1])
    for before in old.promise or ():
        refusal = replace(before, outputs=None) if before.label in new.refused else None
        if before.outputs is None or (after := _partner(before, new) or refusal) is None:
            continue
        found = (
            [(0.0, "the model has no sound answer")] if after.outputs is None else _moves(before.outputs, after.outputs)
        )
        yield from (Move((before.label, after.label), how) for _, how in sorted(found, reverse=True)[:1])


def _has_an_output_left_out(old: Sketch, new: Sketch) -> bool:
    """Whether the two sides sum up their outputs in such different ways that one was compared on no drawn probe."""

    def axes(sketch: Sketch) -> list[int]:
        by_place = {place: each.row_axis for probe in sketch.probes for place, each in enumerate(probe) if each}
        return sorted(by_place.values())

    return axes(old) != axes(new)


def _partner(probe: ProbeSketch, other: Sketch) -> ProbeSketch | None:
    """By its inputs, because its label holds the name of an argument."""
    alike = (
        each for each in other.promise or () if each.shapes == probe.shapes and are_alike(probe.inputs, each.inputs)
    )
    return next(alike, None)


def _of_moves(old: Sketch, new: Sketch, moved: list[Move]) -> Compared:
    first, shared = moved[0], new.shared
    labels = listed([*dict.fromkeys(move.labels[1] for move in moved)], 4)
    places = f" It does so with {labels}, and not on drawn images at the timed shape."
    how = f"{first.how}.{places if first.labels[1] else ''}"
    if are_alike(old.weights, new.weights):
        return Compared(CheckOutcome.FAILED, Kind.ANSWERS_CHANGED, f"With the same weights and inputs, {how}")
    if shared is None:
        why = "its weights differ, and no file of weights is known to have other content"
        return not_compared(_ANSWERS, why, "Load the weights from a file, or use `vitbench diff`, which shares them.")
    if shared.only_here and shared.only_there:
        why = f"{listed(shared.only_here, 3)} could not be given the other side's random weights, by name and shape"
        return not_compared(_ANSWERS, why, "Load the weights from a file on both sides.")
    if shared.only_here and old.weight_files:
        cause = f"No file of weights fills {listed(shared.only_here, 3)}, which keeps its random start"
    else:
        cause = "No file of weights has other content, and the two sides shared their random weights"
    return Compared(CheckOutcome.FAILED, Kind.ANSWERS_CHANGED, f"{cause}. With the same inputs, {how}")


def _moves(before: OutputSketches, after: OutputSketches) -> Iterator[tuple[float, str]]:
    if len(before) != len(after):
        yield float("inf"), f"the model returns {len(after)} outputs, where it returned {len(before)}"
    by_name = {each.name: each for each in after if each}
    in_order = by_name.keys() != {each.name for each in before if each}
    partners = after if in_order else [each and by_name[each.name] for each in before]
    for one, other in zip(before, partners, strict=False):
        if one is not None and other is not None:
            yield from _move(one, other)


def _move(old: OutputSketch, new: OutputSketch) -> Iterator[tuple[float, str]]:
    title = f"the model's output {new.name!r}" if new.name else "the model's output"
    if old.shape != new.shape:
        yield 1e300, f"{title} has the shape {list(new.shape)}, where it had {list(old.shape)}"
    elif old.row_axis == new.row_axis:
        parts = zip(old.sums, new.sums, old.noise, new.noise, strict=True)
        times = max(abs(one - other) / max(*noises, 1e-30) for one, other, *noises in parts)
        if times > MAX_ANSWER_SHIFT:
            size = sum(each**2 for each in old.sums) or 1
            share = (sum((one - other) ** 2 for one, other in zip(old.sums, new.sums, strict=True)) / size) ** 0.5
            yield times, f"{title} has moved by about {share:.2g} of its size, which is more than rounding"
