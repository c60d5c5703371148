"""Reads a user's AOTI package without loading it. Its C++ source reveals more than the loader does."""

import dataclasses
import io
import json
import math
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch.utils import _pytree as pytree

from vitbench.formats import lossy
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.records.promise import Axis
from vitbench.records.user_file import FileFacts, WeightsPlace
from vitbench.worker import arguments

_CONSTRUCTOR = re.compile(r"AOTInductorModelBase\(\s*(?P<tensors>\d+),[^{]*?(?P<has_weights>true|false)\)\s*\{")
_SYMBOL = re.compile(r"int64_t \w+ = (\w+_size)\[\d+\];")
_WEIGHTS_TABLE = "weights_config.json"
_ATTACHED = Finding(
    Kind.WEIGHTS_CHOSEN,
    "aoti_load_package and the C++ loader leave this package's weights in it. They were loaded apart.",
    "Load it with load_pt2(file, load_weights_from_disk=True).",
)


@dataclass(frozen=True)
class _Weight:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def inspect(file: str, facts: FileFacts) -> FileFacts:
    with zipfile.ZipFile(file) as archive:
        names, source = _files_of_model(archive, facts), _source(archive, facts)
    if (constructor := _CONSTRUCTOR.search(source)) is None:
        return dataclasses.replace(facts, shapes_unread="the package holds no source of a form that is known")
    in_spec, _ = _structure(source, "in_spec_"), _structure(source, "out_spec_")  # Either may need an import.
    weights = _weights(source)
    if constructor["has_weights"] == "true" or not weights or any(name.endswith(".blob") for name in names):
        place = WeightsPlace.INSIDE
    elif any(name.endswith(_WEIGHTS_TABLE) for name in names):
        place = WeightsPlace.ATTACHED
    else:
        place = WeightsPlace.OUTSIDE
    tensors = int(constructor["tensors"])
    shapes = tuple(_axes(source, index) for index in range(tensors))
    # A package checks neither a scalar nor an input that it does not use. It reads each free axis into a symbol.
    checks = "".join(re.findall(r"void check_input_\d+\(.*?\n\}", source, re.DOTALL))
    has_an_unread_axis = any(f"auto {sizes} = " not in checks for sizes in _SYMBOL.findall(source))
    return dataclasses.replace(
        facts,
        shapes_unread="the package does not check its inputs" if has_an_unread_axis else None,
        inputs=arguments.described(in_spec, [tensors == in_spec.num_leaves or None] * in_spec.num_leaves),
        tensors=tensors,
        shapes=shapes,
        has_guards=True,
        weights=place,
        caveats=(_ATTACHED,) if place is WeightsPlace.ATTACHED else (),
        weight_names=tuple(weight.name for weight in weights),
        lossy=_lossy(source),
    )


def _axes(source: str, index: int) -> tuple[Axis, ...] | None:
    """Reads an input's axes from the package's check of it. An axis whose length is never read depends on another."""
    check = re.search(rf"void check_input_{index}\(.*?\n\}}", source, re.DOTALL)
    if check is None or not (sizes := re.search(r"auto (\w+_size) = ", check[0])):
        return None
    dims = re.findall(rf"{sizes[1]}\[(\d+)\]", source) + re.findall(r"_stride\[(\d+)\]", check[0])

    def axis(dim: int) -> Axis:
        length = rf"{sizes[1]}\[{dim}\]"
        if fixed := re.search(rf"\((\d+) != {length}\)", check[0]):
            return Axis(int(fixed[1]), int(fixed[1]))
        lower, upper = (re.search(rf"\({length} {sign} (\d+)\)", check[0]) for sign in "<>")
        read = re.search(rf"int64_t (\w+) = {length};", source)
        # A length that is a multiple is read under a name of its own, and then divided.
        step = read and re.search(rf"int64_t s\d+ = .*\b{read[1]}\b\D+?(\d+)L", source)
        is_a_symbol = read is not None and re.fullmatch(r"s\d+", read[1]) is not None
        return Axis(
            max(1, int(lower[1])) if lower else 1,
            int(upper[1]) if upper else None,
            step=int(step[1]) if step and not is_a_symbol else 1,
            follows=read is None,
        )

    return tuple(map(axis, range(max(map(int, dims), default=-1) + 1)))


def _lossy(source: str) -> str | None:
    """Describes a package's quantisation or autocast, or returns None. Casts that only round are fused away, so a
    half-precision buffer in a float32 model must feed a matrix product."""
    weights = [weight for weight in _weights(source, folded=True) if len(weight.shape) > 1]
    calls = " ".join(re.findall(r"aoti_torch_(?:cpu|cuda)_(\w+)\(", source))
    quantised = lossy.of_weights((str(weight.dtype), math.prod(weight.shape)) for weight in weights)
    narrow = re.search(rf"aoti_torch_empty_strided\(.*cached_torch_dtype_({'|'.join(lossy.HALVES)})\b", source)
    input_dtypes = set(re.findall(r"_expected_dtype = aoti_torch_dtype_(\w+)\(", source))
    is_float32 = "float32" in input_dtypes and input_dtypes.isdisjoint(lossy.HALVES)
    return quantised or lossy.of_operators(calls) or (lossy.autocast(narrow[1]) if narrow and is_float32 else None)


def weights_for(file: str, facts: FileFacts, of_model: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Returns the weights to load, by the package's names and in its layouts: its loader copies bytes unchecked."""
    with zipfile.ZipFile(file) as archive:
        wanted = _weights(_source(archive, facts))
        tensors = (
            _attached_weights(archive, facts)
            if facts.weights is WeightsPlace.ATTACHED
            else _match_prefix(of_model, wanted)
        )
    for weight in wanted:
        if weight.name not in tensors or tensors[weight.name].shape != weight.shape:
            raise UsageError(f"The package must be given {weight.name}, of the shape {list(weight.shape)}.")
    return {weight.name: _copy_to_layout(tensors[weight.name], weight) for weight in wanted}


def fitted(file: str, model_name: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Returns the tensors whose name and shape match a weight of the package, copied into that weight's layout."""
    with zipfile.ZipFile(file) as archive:
        wanted = _weights(_source(archive, FileFacts(model_names=(model_name,))))
    fitting = (weight for weight in wanted if weight.name in tensors and tensors[weight.name].shape == weight.shape)
    return {weight.name: _copy_to_layout(tensors[weight.name], weight) for weight in fitting}


def _files_of_model(archive: zipfile.ZipFile, facts: FileFacts) -> list[str]:
    return [name for name in archive.namelist() if f"data/aotinductor/{facts.model_names[0]}/" in name]


def _source(archive: zipfile.ZipFile, facts: FileFacts) -> str:
    """Returns the model's C++ source, or an empty string if it was removed from the package."""
    return "".join(archive.read(name).decode() for name in _files_of_model(archive, facts) if name.endswith(".cpp"))


def _structure(source: str, variable: str) -> pytree.TreeSpec:
    """Parses the pytree spec that a C++ variable holds. A long spec is written as several raw strings."""
    strings = re.findall(rf'{variable} =((?:\s*R"\(.*\)")+)', source)[0]
    return pytree.treespec_loads("".join(re.findall(r'R"\((.*)\)"', strings)))


def _weights(source: str, folded: bool = False) -> list[_Weight]:
    """Parses the table of weights in the C++ source. `folded` includes the results of constant folding."""
    table: dict[str, dict[str, str]] = {}
    for index, key, value in re.findall(r"constants_info_\[(\d+)\]\.(\w+) = (.*);", source):
        table.setdefault(index, {})[key] = value
    return [
        _Weight(
            row["original_fqn"].strip('"'),
            getattr(torch, row["dtype"].removeprefix("cached_torch_dtype_")),
            tuple(map(int, re.findall(r"\d+", row["shape"]))),
            tuple(map(int, re.findall(r"\d+", row["stride"]))),
        )
        for row in table.values()
        if folded or row["from_folded"] == "false"
    ]


def _attached_weights(archive: zipfile.ZipFile, facts: FileFacts) -> dict[str, torch.Tensor]:
    table = next(name for name in _files_of_model(archive, facts) if name.endswith(_WEIGHTS_TABLE))
    folder = f"{table.partition('data/aotinductor/')[0]}data/weights"
    return {
        name: torch.load(io.BytesIO(archive.read(f"{folder}/{file}")), "cpu", weights_only=True).as_strided(*layout)
        for name, (file, *layout) in json.loads(archive.read(table)).items()
    }


def _match_prefix(weights: Mapping[str, torch.Tensor], wanted: list[_Weight]) -> dict[str, torch.Tensor]:
    """Swaps the prefix of the names so that most match `wanted`. A wrapper adds a prefix, and a submodule lacks one."""

    def prefixes(name: str) -> list[str]:
        return ["", *(name[: dot.end()] for dot in re.finditer(r"\.", name))]

    swaps = {("", ""): None} | {
        (name.removesuffix(rest), prefix): None
        for weight in (wanted[0], wanted[-1])
        for prefix in prefixes(weight.name)
        for rest in [weight.name.removeprefix(prefix)]
        for name in weights
        if f".{name}".endswith(f".{rest}")
    }
    fits = (
        {new + name.removeprefix(old): tensor for name, tensor in weights.items() if name.startswith(old)}
        for old, new in swaps
    )
    return max(fits, key=lambda fit: sum(weight.name in fit for weight in wanted))


def _copy_to_layout(tensor: torch.Tensor, weight: _Weight) -> torch.Tensor:
    copy = torch.empty_strided(weight.shape, weight.strides, dtype=weight.dtype)
    distinct = tuple(slice(None if stride else 1) for stride in weight.strides)  # An expanded tensor repeats itself.
    copy[distinct] = tensor.detach()[distinct]
    return copy
