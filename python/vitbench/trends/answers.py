"""Whether a model's own answers have moved between two results. Every other check holds a file against its own day."""

from collections.abc import Iterable, Iterator, Mapping

from vitbench.records.finding import Kind
from vitbench.records.result import Change
from vitbench.records.sketch import OutputSketch, Sketch, Sums
from vitbench.records.words import listed
from vitbench.trends.nights import CaseSummary

_MOST_NOISES = 4.0
_ROUNDING_OF_A_SUM = 1e-6


def why_none_is_due(old: CaseSummary, new: CaseSummary) -> str | None:
    """Why nobody could expect the two to answer alike. That is said, and fails nothing."""
    if old.sketch is None or new.sketch is None:
        return "one of the two results keeps none, as with an earlier vitbench, or a model with state on real images"
    return None if _are_alike(old.sketch.weights, new.sketch.weights) else "the weights differ"


def had_other_inputs(old: CaseSummary, new: CaseSummary) -> bool:
    """The same weights were asked other questions, so a change of their answers would not show."""
    if not (old.sketch and new.sketch and are_models(old, new)) or why_none_is_due(old, new):
        return False
    return not _are_alike(old.sketch.inputs, new.sketch.inputs)


def are_models(old: CaseSummary | None, new: CaseSummary | None) -> bool:
    """Only a model that works has answers to keep."""
    return all(each is not None and each.is_the_model and each.is_right for each in (old, new))


def between(id: str, old: CaseSummary | None, new: CaseSummary | None, since: str | None) -> Iterator[Change]:
    if not (old and new and old.sketch and new.sketch and are_models(old, new)):
        return
    if not (why_none_is_due(old, new) or had_other_inputs(old, new)):
        for how in sorted(_moves(old.sketch, new.sketch), reverse=True)[:1]:
            yield Change(id, Kind.ANSWERS_CHANGED, f"With the same weights and inputs, {how[1]}.", since=since)


def notes(pairs: Iterable[tuple[str, CaseSummary | None, CaseSummary | None]]) -> list[str]:
    by_reason: dict[str, dict[str, None]] = {}
    for id, old, new in pairs:
        if old and new and are_models(old, new) and (why := why_none_is_due(old, new)):
            by_reason.setdefault(why, {})[id.replace("/eager/", "/")] = None
    return [f"The answers of {listed(list(ids), 3)} are not compared, because {why}." for why, ids in by_reason.items()]


def notes_between(old: Mapping[str, CaseSummary], new: Mapping[str, CaseSummary]) -> list[str]:
    return notes((id, old.get(id), case) for id, case in new.items())


def _are_alike(old: Sums, new: Sums) -> bool:
    """Another machine may round a seeded number the other way."""
    gaps = (abs(one - other) for one, other in zip(old.sums, new.sums, strict=True))
    return old.values == new.values and max(gaps) <= _ROUNDING_OF_A_SUM * old.norm


def _moves(old: Sketch, new: Sketch) -> Iterator[tuple[float, str]]:
    for before, after in zip(old.probes, new.probes, strict=False):
        if len(before) != len(after):
            yield float("inf"), f"the model returns {len(after)} outputs, where it returned {len(before)}"
        by_name = {each.name: each for each in after if each}
        in_order = by_name.keys() != {each.name for each in before if each}
        for one, other in zip(
            before, after if in_order else [each and by_name[each.name] for each in before], strict=False
        ):
            if one is not None and other is not None:
                yield from _move(one, other)


def _move(old: OutputSketch, new: OutputSketch) -> Iterator[tuple[float, str]]:
    title = f"the model's output {new.name!r}" if new.name else "the model's output"
    if old.shape != new.shape:
        yield 1e300, f"{title} has the shape {list(new.shape)}, where it had {list(old.shape)}"
    elif old.row_axis == new.row_axis:
        parts = zip(old.sums, new.sums, old.noise, new.noise, strict=True)
        times = max(abs(one - other) / max(*noises, 1e-30) for one, other, *noises in parts)
        if times > _MOST_NOISES:
            size = sum(each**2 for each in old.sums) or 1
            share = (sum((one - other) ** 2 for one, other in zip(old.sums, new.sums, strict=True)) / size) ** 0.5
            yield times, f"{title} has moved by about {share:.2g} of its size, which is more than rounding"
