"""Says where a saved file first differs from its model, from the values and the weights that it shows."""

import dataclasses
from collections.abc import Callable, Sequence

from vitbench.core.parity.standard import Standard
from vitbench.features.explain.jobs import Hooks, Inside, Sought
from vitbench.features.explain.records import Layer, Location
from vitbench.records.contents import WeightsSeen
from vitbench.records.launch import Check
from vitbench.records.limits import RMS_LIMIT, share_of_limit
from vitbench.records.words import listed

# Beyond this, the nearest of a file's values need not be its version of the tap at all.
_MOST_ERROR_OF_A_VERSION = 0.5
_NAMES_SHOWN, _NODES_SHOWN = 5, 8
_RIGHT_IN_PYTHON = (
    "No module can be named: the fault vanishes when the file is run in Python, operator by operator. "
    "So it probably lies in what the runtime fuses or optimises."
)


def gaps_of(standard: Standard, wrong: Check) -> tuple[float | None, ...]:
    """For each output that is wrong, its largest difference from the truth."""
    count = len(standard.answers.outputs)
    gaps = tuple(
        output.distance.max_abs_error if output.distance and standard.assess_output(wrong, index).is_wrong else None
        for index, output in enumerate(wrong.outputs if len(wrong.outputs) == count else ())
    )
    return gaps if any(gap is not None for gap in gaps) else (0.0,) * count


def locate(inside: Inside) -> Location:
    if inside.hidden is not None:
        found = Location(None, f"No module can be named. {inside.hidden}")
    else:
        found = _among_taps(inside, inside.taps)
    said = _of_weights(inside.weights, all_that_is_known=inside.hidden is not None)
    return dataclasses.replace(found, summary=f"{found.summary} {said}".strip(), weights=inside.weights.changed)


def of_hooks(hooks: Hooks) -> Location:
    named = f"the hook{'s' * (len(hooks.names) > 1)} on the model's root ({', '.join(hooks.names)})"
    cause = (
        f"C++ skips {named}: a forward hook or pre-hook there runs only when Python calls the file."
        if hooks.in_file
        else f"The export left out {named}: the file computes what forward does alone."
    )
    more = "" if hooks.only_fault else " It is wrong in Python too, so explain it again once that is mended."
    return Location("", f"{cause} Move that code into forward, or export a module that calls the model.{more}")


def _agrees(seen: Sought) -> bool:
    return seen.error is not None and share_of_limit(*seen.deviation) <= 1


def _among_taps(inside: Inside, seen: Sequence[Sought]) -> Location:
    """A file may have folded a tap away, or changed it to no effect. So a tap counts only if the fault runs on from
    it to a wrong output, with no tap on the way that is right again."""
    taken = {each.value for each in seen if _agrees(each)}
    shown = [_is_shown(each, taken) for each in seen]
    # A small fault sinks below the bound in a residual sum, and still stands out from eager's rounding.
    faintly = _reached(inside, lambda index: not _agrees(seen[index]) or _above_rounding(seen[index]))
    plainly = _reached(inside, lambda index: not _agrees(seen[index]))
    differing = {index for index in faintly if not _agrees(seen[index]) and (shown[index] or index in plainly)}
    layers = tuple(
        Layer(
            each.tap.module,
            "input" if each.tap.is_input else "output",
            each.error if shown[index] else None,
            each.allowed,
            index in differing,
        )
        for index, each in enumerate(seen)
    )
    if not differing:
        summary = (
            "Every module agrees with eager, so the fault lies in the model's own forward, after the last of them."
        )
        return Location("", summary, layers) if inside.repeated else Location(None, _RIGHT_IN_PYTHON, layers)
    return dataclasses.replace(_first(seen, min(differing), shown[min(differing)]), layers=layers)


def _is_shown(seen: Sought, taken: set[int | None]) -> bool:
    if _agrees(seen) or seen.labelled:
        return True
    return seen.error is not None and seen.error < _MOST_ERROR_OF_A_VERSION and seen.value not in taken


def _above_rounding(seen: Sought) -> bool:
    return (seen.error or 0) > RMS_LIMIT * seen.eager_error


def _reached(inside: Inside, passes: Callable[[int], bool]) -> set[int]:
    """Going back from the wrong outputs, through the taps that pass."""
    reached, waiting = set[int](), list(inside.last_taps)
    while waiting:
        if (index := waiting.pop()) not in reached and passes(index):
            reached.add(index)
            waiting += inside.taps[index].sources
    return reached


def _first(seen: Sequence[Sought], index: int, shown: bool) -> Location:
    first, tap = seen[index], seen[index].tap
    labelled = {each.tap.module for each in seen if each.labelled}
    author, where = tap.author, f"what it passes to {tap.module}" if tap.is_input else "its output"
    if not shown:
        how = f"the file computes nothing like {where}"
        if labelled and (missing := _outermost_missing(author, labelled)) != author:
            author, how = missing, "the file calls none of its layers"
    elif first.deviation[2]:
        how = f"{where} is NaN or infinite in other places than the exact answer"
    elif (first.error or 0) <= first.allowed:
        how = f"single values of {where} are off"
    else:
        how = f"{where} has an error of {first.error:.2g}, where {first.allowed:.2g} is allowed"
    summary = f"The first module that differs is {author or 'the model itself'}: {how}."
    node, before = (first.nodes[0], first.nodes[1:]) if shown and first.nodes else (None, ())
    if node is not None:
        summary += f" The first node that is seen to differ is {node}."
    if before:
        summary += f" The cause may lie in those that lead to it: {listed(before, _NODES_SHOWN)}."
    if not first.labelled:
        summary += (
            " The file does not mark where that module starts and ends, so its values were matched by content, "
            "and the cause may be a step right beside it."
        )
    return Location(author, summary, first_node=node)


def _outermost_missing(module: str, labelled: set[str]) -> str:
    around = (module[:end] for end, letter in enumerate(f"{module}.") if letter == ".")
    return next((name for name in around if not any(other.startswith(f"{name}.") for other in labelled)), module)


def _of_weights(weights: WeightsSeen, *, all_that_is_known: bool) -> str:
    unseen = weights.total - weights.compared
    rest = f" The other {unseen} of the model's {weights.total} are not in it by name." if unseen else ""
    if weights.changed:
        names = [weight.name for weight in weights.changed]
        mended = {
            True: " With the model's weights put into it, it is right.",
            False: " With the model's weights put into it, it is still wrong.",
            None: "",
        }[weights.only_fault]
        verb = "differs" if len(names) == 1 else "differ"
        some = listed(names, _NAMES_SHOWN)
        return f"Of {weights.compared} weights, {len(names)} {verb} from the model's: {some}.{rest}{mended}"
    if not weights.compared:
        return "Its weights cannot be compared either." if all_that_is_known else ""
    if unseen:
        return f"Of its weights, {weights.compared} are the model's.{rest}"
    return "Its weights are the model's, so the fault lies in what it computes with them."
