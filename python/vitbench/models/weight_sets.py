"""Picks one set of weights from a checkpoint that holds several, and names it as the model does."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch

from vitbench.models.built import some_of
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind

Tensors = dict[str, Any]
"""A state dict. Besides tensors, it may hold a layer's extra state."""

_EMA = ("state_dict_ema", "model_ema")
_WRAPPERS = ("state_dict", "model", "model_state_dict", "model_state", "module")
_PREFIXES = ("", "module.", "model.", "module.module.", "model.module.", "module.model.")
_PARALLEL = r"(?:module\.)*"


class WeightSets:
    def __init__(self, stored: Any, file: str, wanted: Collection[str]) -> None:
        """`wanted` holds the names of the model's weights."""
        self._stored, self._file, self._wanted = stored, file, wanted
        self._sets = dict(_sets_in(stored, ""))
        if not self._sets:
            keys = list(map(str, stored)) if isinstance(stored, Mapping) else None
            held = f"the keys {some_of(keys)}" if keys else f"a {type(stored).__name__}"
            raise UsageError(
                f"{file} holds {held}, and no weights. Save a state dict, bare or under `state_dict` or `model`."
            )

    def take(self, key: str | None, *, ema_first: bool) -> tuple[Tensors, tuple[Finding, ...]]:
        """Returns the weights under `key`. With no key, returns the usual set, and a finding if others fit too."""
        usual = self._default_path((*_EMA, *_WRAPPERS) if ema_first else _WRAPPERS)
        if key is not None:
            return self._without_prefix(self._weights_under(key, usual)), ()
        # A tensor beside the sets, such as a loss, does not make the top level a set of weights.
        if usual is None or (
            usual == "" and len(self._sets) > 1 and not self._matching_keys(usual) and self.keys_that_fit()
        ):
            raise UsageError(f"{self._file} does not say which weights are the model's. {self._choices()}")
        tensors = self._without_prefix(self._sets[usual])
        others = [key for path in self._sets if path != usual for key in self._matching_keys(path, also=tensors)]
        if not others:
            return tensors, ()
        origin = (usual.removesuffix(".") or "its top level") + (", as timm does" if usual[:-1] in _EMA else "")
        message = f"Took the weights in {self._file} from {origin}. It also holds {', '.join(others)}."
        return tensors, (Finding(Kind.WEIGHTS_CHOSEN, message, f"--weights-key {others[0]} takes those."),)

    def keys_that_fit(self) -> list[str]:
        return [key for path in self._sets for key in self._matching_keys(path) if key]

    def _choices(self) -> str:
        keys = self.keys_that_fit() or [path.removesuffix(".") for path in self._sets if path]
        if not keys:
            starts = dict.fromkeys(name.partition(".")[0] for name in self._sets[""])
            return f"It holds one set, whose names start with {some_of(list(starts))}. Leave out --weights-key."
        return f"Give --weights-key with one of: {', '.join(keys)}."

    def _default_path(self, wrappers: tuple[str, ...]) -> str | None:
        """Follows wrapper keys such as `state_dict` down to a set of weights, and returns its path if there is one."""
        stored, path = self._stored, ""
        while key := next((key for key in wrappers if isinstance(stored.get(key), Mapping) and stored[key]), None):
            stored, path = stored[key], f"{path}{key}."
        return path if path in self._sets else None

    def _weights_under(self, key: str, usual: str | None) -> Tensors:
        """Returns the weights under a dotted key, which spans dicts and name prefixes. It may omit `module.`."""
        parts = (part for part in key.strip(".").split(".") if part != "_orig_mod")
        start = re.compile("".join(rf"{_PARALLEL}{re.escape(part)}\." for part in parts))

        def below(path: str, tensors: Tensors) -> Tensors:
            ends = {name: match.end() for name in tensors if (match := start.match(path + name))}
            return {name[max(0, end - len(path)) :]: tensors[name] for name, end in ends.items()}

        matching = {path: inside for path, tensors in self._sets.items() if (inside := below(path, tensors))}
        if len(matching) > 1:  # The key names a dict of sets, of which one may be the usual one.
            ends = ("", *(f"{wrapper}." for wrapper in _WRAPPERS))
            rests = {start.sub("", path, count=1): tensors for path, tensors in matching.items()}
            if (
                end := max((end for end in ends if end in rests), key=lambda end: len(rests[end]), default=None)
            ) is None:
                raise UsageError(f"--weights-key {key} holds several sets in {self._file}. {self._choices()}")
            return rests[end]
        if tensors := next(iter(matching.values()), {} if usual is None else below("", self._sets[usual])):
            return tensors
        raise UsageError(f"{self._file} has no weights under {key}. {self._choices()}")

    def _matching_keys(self, path: str, also: Collection[str] = ()) -> list[str]:
        """Returns the keys under which the set at `path` has most of the model's names, or most of those in `also`."""
        keys = []
        for names in filter(None, (self._wanted, also)):
            prefixes = Counter(
                name[:start]
                for name in self._sets[path]
                for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
                if name[start:] in names
            )
            keys += [path + re.sub(f"^{_PARALLEL}", "", prefix) for prefix, n in prefixes.items() if 2 * n > len(names)]
        return [key.removesuffix(".") for key in dict.fromkeys(keys)]

    def _without_prefix(self, tensors: Tensors) -> Tensors:
        """Strips the prefix that DataParallel or a trainer put on the names, and AveragedModel's count of steps."""

        def fit(prefix: str) -> tuple[int, bool]:
            # Where the library has yet to rename them, no name fits under any prefix.
            is_parallel = prefix == "module." and all(name.startswith(prefix) for name in tensors)
            return sum(name.removeprefix(prefix) in self._wanted for name in tensors), is_parallel

        tensors = {name: value for name, value in tensors.items() if name != "n_averaged" or name in self._wanted}
        prefix = max(_PREFIXES, key=fit)
        return {name.removeprefix(prefix): value for name, value in tensors.items()}


def _sets_in(stored: Any, path: str) -> Iterator[tuple[str, Tensors]]:
    """Yields each dict of tensors with its dot-terminated path. torch.compile's `_orig_mod.` is removed from names."""
    if not isinstance(stored, Mapping) or "param_groups" in stored:  # An optimiser's state is no set of weights.
        return
    tensors = {
        str(name).replace("_orig_mod.", ""): value
        for name, value in stored.items()
        if isinstance(value, torch.Tensor) or str(name).endswith(("_extra_state", "_packed_params"))
    }
    if tensors:
        yield path, tensors
    for name, inner in stored.items():
        if name not in tensors:
            yield from _sets_in(inner, f"{path}{name}.")
