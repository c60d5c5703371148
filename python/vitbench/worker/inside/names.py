"""Matches a file's module and weight names to the model's. They may differ by a wrapper's prefix, or be flattened."""

from collections import Counter
from collections.abc import Collection, Iterator


def flat_name(name: str) -> str:
    """Returns a module's name in a file that keeps every layer at its root."""
    return name.replace(".", "__")


def dotted_name(name: str) -> str:
    """Normalises a name, so that the dotted and the flattened form give the same result."""
    return flat_name(name).replace("__", ".")


def in_the_model(in_file: Collection[str], in_model: Collection[str]) -> dict[str, str]:
    """Maps each name in the file to the model's name for it, where there is one."""
    of_file, of_model = ({dotted_name(name): name for name in names} for names in (in_file, in_model))
    return {of_file[name]: of_model[other] for name, other in _by_prefix(of_file, of_model).items()}


def _by_prefix(in_file: Collection[str], in_model: Collection[str]) -> dict[str, str]:
    """Maps the file's names to the model's, by the one prefix replacement that matches the most names."""
    prefixes: dict[str, list[str]] = {}
    for name in in_model:
        for prefix, rest in _splits(name):
            prefixes.setdefault(rest, []).append(prefix)
    votes = Counter(
        (prefix, other) for name in in_file for prefix, rest in _splits(name) for other in prefixes.get(rest, ())
    )
    if not votes:
        return {}
    old, new = max(votes, key=lambda pair: (votes[pair], -len("".join(pair))))
    renamed = {name: new + name.removeprefix(old) for name in in_file if name.startswith(old)}
    renamed = {name: other for name, other in renamed.items() if other in in_model}
    # A few names match by chance: one block's with another's, where a file has renamed or flattened the rest.
    by_chance = bool(old and new) and 2 * len(renamed) <= min(len(in_file), len(in_model))
    return {} if by_chance else renamed


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Yields each split of a dotted name into (prefix, rest), starting with the empty prefix."""
    for start in [0, *(index + 1 for index, letter in enumerate(name) if letter == ".")]:
        yield name[:start], name[start:]
