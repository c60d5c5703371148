"""Says where a saved file first differs from its model, from the file's intermediate values and weights."""

import dataclasses
from collections.abc import Callable, Sequence

from vitbench.core.parity.standard import Standard
from vitbench.features.explain.jobs import Hooks, Inside, Sought
from vitbench.features.explain.records import Layer, Location
from vitbench.records.contents import WeightsSeen
from vitbench.records.launch import Check
from vitbench.records.limits import RMS_LIMIT, share_of_limit
from vitbench.records.words import listed

# Beyond this error, the nearest of a file's values need not be its version of the tap at all.
_MAX_MATCH_ERROR = 0.5
_NAMES_SHOWN, _NODES_SHOWN = 5, 8
_RIGHT_IN_PYTHON = (
    "No module can be named: the fault vanishes when the file is run in Python, operator by operator. "
    "So it probably lies in what the runtime fuses or optimises."
)


def gaps_of(standard: Standard, wrong: Check) -> tuple[float | None, ...]:
    """Returns each wrong output's largest absolute error, and None for a right one. All are 0 if no error is known."""
    count = len(standard.answers.outputs)
    gaps = tuple(
        output.distance.max_abs_error if output.distance and standard.assess_output(wrong, index).is_wrong else None
        for index, output in enumerate(wrong.outputs if len(wrong.outputs) == count else ())
    )
    return gaps if any(gap is not None for gap in gaps) else (0.0,) * count


def locate(inside: Inside) -> Location:
    if inside.hidden is not None:
        location = Location(None, f"No module can be named. {inside.hidden}")
    else:
        location = _locate_in_taps(inside, inside.taps)
    weights_note = _describe_weights(inside.weights, values_hidden=inside.hidden is not None)
    return dataclasses.replace(
        location, summary=f"{location.summary} {weights_note}".strip(), weights=inside.weights.changed
    )


def of_hooks(hooks: Hooks) -> Location:
    """Describes a fault that comes from hooks on the model's root, which the file does not run."""
    named = f"the hook{'s' * (len(hooks.names) > 1)} on the model's root ({', '.join(hooks.names)})"
    cause = (
        f"C++ skips {named}: a forward hook or pre-hook there runs only when Python calls the file."
        if hooks.in_file
        else f"The export left out {named}: the file computes what forward does alone."
    )
    more = "" if hooks.only_fault else " It is wrong in Python too, so explain it again once that is mended."
    return Location("", f"{cause} Move that code into forward, or export a module that calls the model.{more}")


def _agrees(match: Sought) -> bool:
    return match.error is not None and share_of_limit(*match.deviation) <= 1


def _locate_in_taps(inside: Inside, matches: Sequence[Sought]) -> Location:
    """Finds the first tap (a module's input or output) whose error runs on to a wrong output.

    A file may have folded a tap away, or changed it to no effect. So a tap counts only if no later tap on the way to
    that output is right again.
    """
    matched_values = {match.value for match in matches if _agrees(match)}
    present = [_is_in_file(match, matched_values) for match in matches]
    # A small fault sinks below the bound in a residual sum, and still stands out from eager's rounding.
    faint_path = _trace_back(inside, lambda index: not _agrees(matches[index]) or _above_rounding(matches[index]))
    clear_path = _trace_back(inside, lambda index: not _agrees(matches[index]))
    differing = {
        index for index in faint_path if not _agrees(matches[index]) and (present[index] or index in clear_path)
    }
    layers = tuple(
        Layer(
            match.tap.module,
            "input" if match.tap.is_input else "output",
            match.error if present[index] else None,
            match.allowed,
            index in differing,
        )
        for index, match in enumerate(matches)
    )
    if not differing:
        summary = (
            "Every module agrees with eager, so the fault lies in the model's own forward, after the last of them."
        )
        return Location("", summary, layers) if inside.repeated else Location(None, _RIGHT_IN_PYTHON, layers)
    return dataclasses.replace(_describe_difference(matches, min(differing), present[min(differing)]), layers=layers)


def _is_in_file(match: Sought, matched_values: set[int | None]) -> bool:
    """Returns whether the nearest value really is the file's version of the tap, and not an unrelated one."""
    if _agrees(match) or match.labelled:
        return True
    return match.error is not None and match.error < _MAX_MATCH_ERROR and match.value not in matched_values


def _above_rounding(match: Sought) -> bool:
    return (match.error or 0) > RMS_LIMIT * match.eager_error


def _trace_back(inside: Inside, passes: Callable[[int], bool]) -> set[int]:
    """Returns the taps reached by walking back from the wrong outputs, only through taps for which `passes` holds."""
    reached, waiting = set[int](), list(inside.last_taps)
    while waiting:
        if (index := waiting.pop()) not in reached and passes(index):
            reached.add(index)
            waiting += inside.taps[index].sources
    return reached


def _describe_difference(matches: Sequence[Sought], index: int, is_present: bool) -> Location:
    first, tap = matches[index], matches[index].tap
    labelled = {match.tap.module for match in matches if match.labelled}
    author, where = tap.author, f"what it passes to {tap.module}" if tap.is_input else "its output"
    if not is_present:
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
    node, before = (first.nodes[0], first.nodes[1:]) if is_present and first.nodes else (None, ())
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
    """Returns the outermost module around `module` that has no labelled submodule, or else `module` itself."""
    ancestors = (module[:end] for end, letter in enumerate(f"{module}.") if letter == ".")
    return next((name for name in ancestors if not any(other.startswith(f"{name}.") for other in labelled)), module)


def _describe_weights(weights: WeightsSeen, *, values_hidden: bool) -> str:
    """Says how the file's weights compare with the model's."""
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
        return "Its weights cannot be compared either." if values_hidden else ""
    if unseen:
        return f"Of its weights, {weights.compared} are the model's.{rest}"
    return "Its weights are the model's, so the fault lies in what it computes with them."
