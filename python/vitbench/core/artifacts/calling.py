"""Works out how to call a user's file with the model's inputs."""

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
    """Works out how to pass the model's arguments to the file, or returns why they do not match."""
    if len(facts.model_names) > 1:
        reason = f"The file holds several models: {', '.join(facts.model_names)}."
        return Failure(Cause.USAGE, reason, remedy="Package the one to check by itself, or name it `model`.")
    if facts.arguments is not None and (arguments < facts.arguments[0] or not facts.arguments[1]):
        accepted = " to ".join(map(str, dict.fromkeys(facts.arguments)))
        reason = f"The file takes {accepted} argument(s), and the model is called with {arguments}."
        return Failure(Cause.USAGE, reason, remedy=_OTHER_INPUTS)
    sources = None
    if signature is not None and facts.inputs is not None:
        sources = sources_of(facts, signature)
        if sources is None:
            file_inputs = [_input_name(value, ()) for value in facts.inputs if value.is_tensor is not False]
            model_inputs = [_input_name(value, signature.names) for value in signature.inputs if value.is_tensor]
            reason = f"The file takes {_listed(file_inputs)}, and the model is called with {_listed(model_inputs)}."
            return Failure(Cause.USAGE, reason, remedy=_OTHER_INPUTS)
    return Calling(
        move_from=_move_from(facts, device),
        imports=facts.imports,
        inputs=sources,
        model_name=next((name for name in facts.model_names if name != "model"), None),
        most_arguments=facts.arguments[1] if facts.arguments and facts.arguments[1] < arguments else None,
    )


def calling_from_file(facts: FileFacts, device: str) -> Calling | Failure:
    """Works out how to call an older file that stands in for the model, from the arguments that it declares."""
    count = facts.tensors or (facts.arguments or (1,))[0]
    if all(isinstance(value.path[0], int) and value.is_tensor for value in facts.inputs or ()):
        return calling_of(facts, device, count, None)
    tensors = Signature((), tuple(Input((index,), True) for index in range(count)))
    return calling_of(facts, device, count, by_order(facts, tensors))


def _move_from(facts: FileFacts, device: str) -> str | None:
    """Returns the device to move the file from, or None if it is in place: a move would also take its CPU values."""
    is_in_place = facts.saved_on == device_and_inputs.numbered(device) or (
        facts.loads_only_where_saved and device == "cpu"
    )
    return None if is_in_place else facts.saved_on


def _input_name(value: Input, names: tuple[str, ...]) -> str:
    first, *rest = value.path
    if isinstance(first, int):
        first = names[first] if first < len(names) and names[first] else f"argument {first + 1}"
    return first + "".join(f"[{key!r}]" for key in rest)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "no tensor"


def lacking_weights(failure: Failure) -> Failure:
    """Rewords a usage failure of the job that gathers a package's weights, and adds a remedy."""
    if failure.cause is not Cause.USAGE:
        return failure
    return Failure(
        Cause.USAGE,
        f"{failure.reason} Its weights are kept outside it, and the model has no such tensor.",
        remedy="Give the --model, with its --weights or --submodule, that it was exported from.",
    )


def caveats(facts: FileFacts) -> list[Finding]:
    """Returns findings on what else is needed to load the file, such as imports or weights."""
    findings = []
    if facts.imports:
        statement = f"import {', '.join(facts.imports)}"
        remedy = "Import that wherever Python loads it, or export a model that uses only tensors and torch's operators."
        findings.append(Finding(Kind.NEEDS_IMPORT, f"In Python it loads only after `{statement}`.", remedy))
    if facts.weights is WeightsPlace.OUTSIDE:
        message = "The package holds no weights, so it was checked with the model's."
        findings.append(Finding(Kind.WEIGHTS_CHOSEN, message, "Pass the same ones to load_constants()."))
    return [*findings, *facts.caveats]


def unread_shapes(facts: FileFacts, reference: Reference) -> list[Finding]:
    """Returns a finding if the file's declared shapes could not be read and `--dynamic` does not replace them."""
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
