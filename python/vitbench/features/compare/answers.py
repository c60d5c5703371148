"""Checks whether a model's own outputs changed between two results. Other checks compare within one result."""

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
    """Compares two summaries of a model's outputs: they are the same, have changed, or cannot be compared."""
    if old is None or new is None:
        return not_compared(_ANSWERS, "one of the two results keeps none (an earlier vitbench did not store them)")
    if has_new_weights(old, new):
        message = "A file of weights has other content, so the model's answers are not compared."
        return Compared(CheckOutcome.DOES_NOT_APPLY, Shift.NEW_WEIGHTS, message)
    if not are_alike(old.inputs, new.inputs):
        return _OTHER_INPUTS
    if moved := list(moves(old, new)):
        return _judge_moves(old, new, moved)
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
        [probe for probe in one.promise or () if not _matching_probe(probe, other)]
        for one, other in ((old, new), (new, old))
    )
    if {probe.label for probe in gone} & {probe.label for probe in added}:
        return _OTHER_INPUTS
    if lone := [probe.label for probe in (*gone, *added) if probe.varies == Varies.ARGUMENT]:
        return not_compared(
            f"The model's answers with {listed(lone, 3)} are", "only one side treats those values as special"
        )
    return SAME


def has_new_weights(old: Sketch, new: Sketch) -> bool:
    """Whether one weight file was replaced by another. Reading one more or one fewer counts as a change of code."""
    if are_alike(old.weights, new.weights) or old.weight_files is None or new.weight_files is None:
        return False
    before, after = set(old.weight_files), set(new.weight_files)
    return bool(before - after) and bool(after - before)


def needs_shared_weights(old: Sketch, new: Sketch) -> bool:
    """Whether weights or outputs differ without a new weight file. Checksums alone miss two layers swapping weights."""
    return not has_new_weights(old, new) and (not are_alike(old.weights, new.weights) or any(moves(old, new)))


def are_alike(old: Sums, new: Sums, rounding: float = CHECKSUM_TOLERANCE) -> bool:
    """Whether two sets of checksums agree up to rounding, which may differ between machines."""
    gaps = (abs(one - other) for one, other in zip(old.sums, new.sums, strict=True))
    return old.values == new.values and max(gaps) <= rounding * old.norm


def moves(old: Sketch, new: Sketch) -> Iterator[Move]:
    """Yields the largest change in the outputs at the timed shape, and then that of each other probe that changed."""
    drawn = [
        how for before, after in zip(old.probes, new.probes, strict=False) for how in _output_changes(before, after)
    ]
    yield from (Move(("", ""), how) for _, how in sorted(drawn, reverse=True)[:1])
    for before in old.promise or ():
        refusal = replace(before, outputs=None) if before.label in new.refused else None
        if before.outputs is None or (after := _matching_probe(before, new) or refusal) is None:
            continue
        shifts = (
            [(0.0, "the model has no sound answer")]
            if after.outputs is None
            else _output_changes(before.outputs, after.outputs)
        )
        yield from (Move((before.label, after.label), how) for _, how in sorted(shifts, reverse=True)[:1])


def _has_an_output_left_out(old: Sketch, new: Sketch) -> bool:
    """Whether the sides summarize their outputs so differently that one output was compared on no random probe."""

    def axes(sketch: Sketch) -> list[int]:
        by_place = {place: output.row_axis for probe in sketch.probes for place, output in enumerate(probe) if output}
        return sorted(by_place.values())

    return axes(old) != axes(new)


def _matching_probe(probe: ProbeSketch, other: Sketch) -> ProbeSketch | None:
    """Finds the same probe in the other sketch. It matches by inputs, as a label holds an argument's name."""
    alike = (
        twin for twin in other.promise or () if twin.shapes == probe.shapes and are_alike(probe.inputs, twin.inputs)
    )
    return next(alike, None)


def _judge_moves(old: Sketch, new: Sketch, moved: list[Move]) -> Compared:
    """Returns a failure for changed outputs, or "not compared" where different weights could explain them."""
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
        cause = f"No file of weights fills {listed(shared.only_here, 3)}, which keeps its random initial values"
    else:
        cause = "No file of weights has other content, and the two sides shared their random weights"
    return Compared(CheckOutcome.FAILED, Kind.ANSWERS_CHANGED, f"{cause}. With the same inputs, {how}")


def _output_changes(before: OutputSketches, after: OutputSketches) -> Iterator[tuple[float, str]]:
    """Pairs the outputs by name, or else by position, and yields the size and description of each change."""
    if len(before) != len(after):
        yield float("inf"), f"the model returns {len(after)} outputs, where it returned {len(before)}"
    by_name = {output.name: output for output in after if output}
    in_order = by_name.keys() != {output.name for output in before if output}
    partners = after if in_order else [output and by_name[output.name] for output in before]
    for one, other in zip(before, partners, strict=False):
        if one is not None and other is not None:
            yield from _output_change(one, other)


def _output_change(old: OutputSketch, new: OutputSketch) -> Iterator[tuple[float, str]]:
    """Yields a size and a description if the output's shape changed, or its checksums moved beyond rounding."""
    title = f"the model's output {new.name!r}" if new.name else "the model's output"
    if old.shape != new.shape:
        yield 1e300, f"{title} has the shape {list(new.shape)}, where it had {list(old.shape)}"
    elif old.row_axis == new.row_axis:
        parts = zip(old.sums, new.sums, old.noise, new.noise, strict=True)
        times = max(abs(one - other) / max(*noises, 1e-30) for one, other, *noises in parts)
        if times > MAX_ANSWER_SHIFT:
            size = sum(value**2 for value in old.sums) or 1
            share = (sum((one - other) ** 2 for one, other in zip(old.sums, new.sums, strict=True)) / size) ** 0.5
            yield times, f"{title} has moved by about {share:.2g} of its size, which is more than rounding"
