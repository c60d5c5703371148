"""How to call a user's file with the model's inputs, or why that cannot be told."""

from collections.abc import Iterable

from vitbench.core.artifacts import device_and_inputs
from vitbench.formats.pairing import by_order, sources_of
from vitbench.records.case import Reference, Source
from vitbench.records.errors import Cause, Failure
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.records.user_file import Calling, FileFacts, Input, Signature, WeightsPlace

_OTHER_INPUTS = (
    "Give --model a factory that returns (module, inputs), where inputs() gives what the file was exported with, "
    "and the module's forward() has the file's names for them."
)


def calling_of(facts: FileFacts, device: str, arguments: int, signature: Signature | None) -> Calling | Failure:
    if len(facts.model_names) > 1:
        reason = f"The file holds several models: {', '.join(facts.model_names)}."
        return Failure(Cause.USAGE, reason, remedy="Package the one to check by itself, or name it `model`.")
    if facts.arguments is not None and (arguments < facts.arguments[0] or not facts.arguments[1]):
        taken = " to ".join(map(str, dict.fromkeys(facts.arguments)))
        reason = f"The file takes {taken} argument(s), and the model is called with {arguments}."
        return Failure(Cause.USAGE, reason, remedy=_OTHER_INPUTS)
    sources = None
    if signature is not None and facts.inputs is not None:
        sources = sources_of(facts, signature)
        if sources is None:
            own = [_spelt(each, ()) for each in facts.inputs if each.is_tensor is not False]
            given = [_spelt(each, signature.names) for each in signature.inputs if each.is_tensor]
            reason = f"The file takes {_listed(own)}, and the model is called with {_listed(given)}."
            return Failure(Cause.USAGE, reason, remedy=_OTHER_INPUTS)
    return Calling(
        move_from=_move_from(facts, device),
        imports=facts.imports,
        inputs=sources,
        model_name=next((name for name in facts.model_names if name != "model"), None),
        most_arguments=facts.arguments[1] if facts.arguments and facts.arguments[1] < arguments else None,
    )


def as_it_asks(facts: FileFacts, device: str) -> Calling | Failure:
    """For a file that stands in for the model, and so says itself what the arguments are."""
    count = facts.tensors or (facts.arguments or (1,))[0]
    if all(isinstance(each.path[0], int) and each.is_tensor for each in facts.inputs or ()):
        return calling_of(facts, device, count, None)
    tensors = Signature((), tuple(Input((index,), True) for index in range(count)))
    return calling_of(facts, device, count, by_order(facts, tensors))


def _move_from(facts: FileFacts, device: str) -> str | None:
    """A move also takes along the numbers that a file keeps on the CPU, so a file that is in place is left alone."""
    is_in_place = facts.saved_on == device_and_inputs.numbered(device) or (
        facts.loads_only_where_saved and device == "cpu"
    )
    return None if is_in_place else facts.saved_on


def _spelt(value: Input, names: tuple[str, ...]) -> str:
    first, *rest = value.path
    if isinstance(first, int):
        first = names[first] if first < len(names) and names[first] else f"argument {first + 1}"
    return first + "".join(f"[{key!r}]" for key in rest)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "no tensor"


def lacking_weights(failure: Failure) -> Failure:
    """Of the job that gathers a package's weights."""
    if failure.cause is not Cause.USAGE:
        return failure
    return Failure(
        Cause.USAGE,
        f"{failure.reason} Its weights are kept outside it, and the model has no such tensor.",
        remedy="Give the --model, with its --weights or --submodule, that it was exported from.",
    )


def caveats(facts: FileFacts) -> list[Finding]:
    """What whoever loads the file must do besides."""
    found = []
    if facts.imports:
        statement = f"import {', '.join(facts.imports)}"
        remedy = "Import that wherever Python loads it, or export a model that uses only tensors and torch's operators."
        found.append(Finding(Kind.NEEDS_IMPORT, f"In Python it loads only after `{statement}`.", remedy))
    if facts.weights is WeightsPlace.OUTSIDE:
        message = "The package holds no weights, so it was checked with the model's."
        found.append(Finding(Kind.WEIGHTS_CHOSEN, message, "Pass the same ones to load_constants()."))
    return [*found, *facts.caveats]


def unread_shapes(facts: FileFacts, reference: Reference) -> list[Finding]:
    """A file promises the shapes that it declares, unless `--dynamic` says which count."""
    if (
        facts.shapes_unread is None
        or reference.dynamic
        or reference.dynamic.none
        or reference.model.source is Source.PAIRS
    ):
        return []
    message = f"The shapes that it declares could not be read, so they were not all tried: {facts.shapes_unread}."
    remedy = "Give --dynamic with the shapes that you serve, or `--dynamic none` if you serve one."
    return [not_checked(Kind.UNCHECKED, "shapes", message, remedy)]
