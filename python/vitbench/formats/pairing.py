"""Pairs the inputs of a user's file with the model's arguments."""

from dataclasses import replace

from vitbench.records.promise import Declared
from vitbench.records.user_file import FileFacts, Input, Signature


def needs_signature(facts: FileFacts, arguments: int) -> bool:
    """Returns False if the file's inputs are unknown, or are exactly the model's plain positional arguments."""
    return facts.inputs is not None and [item.path for item in facts.inputs] != [(index,) for index in range(arguments)]


def signature_for(facts: FileFacts, arguments: int, signature: Signature, *, has_a_model: bool) -> Signature | None:
    """Returns the signature by which the file's inputs are paired, or None if they need no pairing."""
    if not needs_signature(facts, arguments):
        return None
    return signature if has_a_model else by_order(facts, signature)


def sources_of(facts: FileFacts, signature: Signature) -> tuple[int | None, ...] | None:
    """Returns the index of the model's input for each of the file's inputs, or None if they cannot be paired."""
    assert facts.inputs is not None
    if facts.inputs_are_flat:
        return _flat_sources(facts.inputs, signature)
    return _sources(facts.inputs, facts.tensors, signature)


def promise_of(facts: FileFacts) -> FileFacts | None:
    """Keeps only the facts that decide which shapes a file is tried at. Returns None if it declares no free axis."""
    if not Declared(facts.shapes).is_free:
        return None
    kept = ("inputs", "inputs_are_flat", "tensors", "shapes", "has_guards")
    return replace(FileFacts(), **{name: getattr(facts, name) for name in kept})


def by_order(facts: FileFacts, signature: Signature) -> Signature:
    """Builds a signature without a model, assuming that the file's keyword arguments follow its positional ones."""
    roots = dict.fromkeys(item.path[0] for item in facts.inputs or () if item.is_tensor is not False)
    return Signature(tuple(root if isinstance(root, str) else "" for root in roots), signature.inputs)


def _sources(inputs: tuple[Input, ...], tensors: int | None, signature: Signature) -> tuple[int | None, ...] | None:
    """Pairs inputs by position or name. Names that differ are paired only if one tensor is left on each side."""
    positions = {name: position for position, name in enumerate(signature.names)}
    indexes = {item.path: index for index, item in enumerate(signature.inputs)}
    sources = [
        indexes.get((positions.get(first, first) if isinstance(first, str) else first, *rest))
        for first, *rest in (item.path for item in inputs)
    ]
    model_tensors = {index for index, item in enumerate(signature.inputs) if item.is_tensor}
    if len(model_tensors) != tensors:  # A file may lack some inputs. Its outputs show whether they matter.
        fed = [index for item, index in zip(inputs, sources, strict=True) if item.is_tensor is not False]
        return tuple(sources) if 0 < len(fed) == tensors and model_tensors.issuperset(fed) else None
    unused = model_tensors - set(sources)
    unfed = [slot for slot, item in enumerate(inputs) if sources[slot] is None and item.is_tensor is not False]
    # A package does not say which of its inputs are tensors. If it has only one, its position does not matter.
    if len(unused) == 1 and (len(unfed) == 1 or (unfed and tensors == 1)):
        sources[unfed[0]] = unused.pop()
    kinds_agree = all(
        item.is_tensor in (None, index in model_tensors) for item, index in zip(inputs, sources, strict=True)
    )
    return tuple(sources) if kinds_agree and not unused else None


def _flat_sources(inputs: tuple[Input, ...], signature: Signature) -> tuple[int | None, ...] | None:
    """Pairs inputs by name, and the rest in order. A flat file may take numbers as tensors, or lack an unused input."""
    names = [_name_of(item, signature.names) for item in signature.inputs]
    matches = [names.index(item.path[0]) if names.count(item.path[0]) == 1 else None for item in inputs]
    if None not in matches:
        return tuple(matches)
    others = [index for index in range(len(names)) if index not in matches]
    tensors = [index for index in others if signature.inputs[index].is_tensor]
    for candidates in (tensors, others, tensors[:1] if len(inputs) == 1 else []):
        if len(candidates) == matches.count(None):
            return tuple(candidates.pop(0) if index is None else index for index in matches)
    return None


def _name_of(value: Input, names: tuple[str, ...]) -> int | str | None:
    """Returns a nested input's last key, or else the name of the parameter that receives the input."""
    first, *rest = value.path
    if rest:
        return rest[-1]
    return names[first] if isinstance(first, int) and first < len(names) else None
