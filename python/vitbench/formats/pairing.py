"""Pairs the inputs of a user's file with the model's arguments."""

from dataclasses import replace

from vitbench.records.promise import Declared
from vitbench.records.user_file import FileFacts, Input, Signature


def needs_signature(facts: FileFacts, arguments: int) -> bool:
    """Unless the file takes just as many plain arguments as the model is given, by position."""
    return facts.inputs is not None and [each.path for each in facts.inputs] != [(index,) for index in range(arguments)]


def signature_for(facts: FileFacts, arguments: int, signature: Signature, *, has_a_model: bool) -> Signature | None:
    """The signature by which the file's inputs are paired, or None where they need no pairing."""
    if not needs_signature(facts, arguments):
        return None
    return signature if has_a_model else by_order(facts, signature)


def sources_of(facts: FileFacts, signature: Signature) -> tuple[int | None, ...] | None:
    """For each of the file's inputs, the index of the model's. None where they cannot be paired."""
    assert facts.inputs is not None
    if facts.inputs_are_flat:
        return _flat_sources(facts.inputs, signature)
    return _sources(facts.inputs, facts.tensors, signature)


def promise_of(facts: FileFacts) -> FileFacts | None:
    """The part of a file's facts that decides which shapes it is tried at. None where it declares no free axis."""
    if not Declared(facts.shapes).is_free:
        return None
    kept = ("inputs", "inputs_are_flat", "tensors", "shapes", "has_guards")
    return replace(FileFacts(), **{name: getattr(facts, name) for name in kept})


def by_order(facts: FileFacts, signature: Signature) -> Signature:
    """Where no model names the arguments, a file's keywords are taken to follow its positions, in their order."""
    firsts = dict.fromkeys(each.path[0] for each in facts.inputs or () if each.is_tensor is not False)
    return Signature(tuple(first if isinstance(first, str) else "" for first in firsts), signature.inputs)


def _sources(own: tuple[Input, ...], tensors: int | None, signature: Signature) -> tuple[int | None, ...] | None:
    """Inputs are paired by position or name. Names that differ pair only where one tensor is left on either side."""
    positions = {name: position for position, name in enumerate(signature.names)}
    indexes = {each.path: index for index, each in enumerate(signature.inputs)}
    sources = [
        indexes.get((positions.get(first, first) if isinstance(first, str) else first, *rest))
        for first, *rest in (each.path for each in own)
    ]
    given = {index for index, each in enumerate(signature.inputs) if each.is_tensor}
    if len(given) != tensors:  # A file that lacks some goes without them. Its answers show whether they matter.
        fed = [index for each, index in zip(own, sources, strict=True) if each.is_tensor is not False]
        return tuple(sources) if 0 < len(fed) == tensors and given.issuperset(fed) else None
    spare = given - set(sources)
    unfed = [place for place, each in enumerate(own) if sources[place] is None and each.is_tensor is not False]
    # A package does not say which of its inputs are tensors. Where it has but one, its place makes no difference.
    if len(spare) == 1 and (len(unfed) == 1 or (unfed and tensors == 1)):
        sources[unfed[0]] = spare.pop()
    kinds_agree = all(each.is_tensor in (None, index in given) for each, index in zip(own, sources, strict=True))
    return tuple(sources) if kinds_agree and not spare else None


def _flat_sources(own: tuple[Input, ...], signature: Signature) -> tuple[int | None, ...] | None:
    """By name, and the rest in order. Such a file may take the numbers as tensors, or lack an input that is unused."""
    names = [_name_of(each, signature.names) for each in signature.inputs]
    named = [names.index(each.path[0]) if names.count(each.path[0]) == 1 else None for each in own]
    if None not in named:
        return tuple(named)
    others = [index for index in range(len(names)) if index not in named]
    tensors = [index for index in others if signature.inputs[index].is_tensor]
    for spare in (tensors, others, tensors[:1] if len(own) == 1 else []):
        if len(spare) == named.count(None):
            return tuple(spare.pop(0) if index is None else index for index in named)
    return None


def _name_of(value: Input, names: tuple[str, ...]) -> int | str | None:
    """Its key in a dict, or else the parameter that it goes to."""
    first, *rest = value.path
    if rest:
        return rest[-1]
    return names[first] if isinstance(first, int) and first < len(names) else None
