"""A file names its modules and weights as the model does, but for a wrapper around either, or for flattening."""

from collections import Counter
from collections.abc import Collection, Iterator


def flat_name(name: str) -> str:
    """For a file that keeps every layer at its root."""
    return name.replace(".", "__")


def dotted_name(name: str) -> str:
    """The same for a name and its flat one."""
    return flat_name(name).replace("__", ".")


def in_the_model(in_file: Collection[str], in_model: Collection[str]) -> dict[str, str]:
    """The model's name for each of the file's that has one."""
    of_file, of_model = ({dotted_name(name): name for name in names} for names in (in_file, in_model))
    return {of_file[name]: of_model[other] for name, other in _by_prefix(of_file, of_model).items()}


def _by_prefix(in_file: Collection[str], in_model: Collection[str]) -> dict[str, str]:
    """Under the pair of prefixes that matches the most."""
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
    for start in [0, *(index + 1 for index, letter in enumerate(name) if letter == ".")]:
        yield name[:start], name[start:]
