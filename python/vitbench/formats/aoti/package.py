"""Reads a user's AOTI package without loading it. It holds the C++ source of its model, which tells more than
the loader does."""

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
    taken, _ = _structure(source, "in_spec_"), _structure(source, "out_spec_")  # Either may need an import.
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
        inputs=arguments.described(taken, [tensors == taken.num_leaves or None] * taken.num_leaves),
        tensors=tensors,
        shapes=shapes,
        has_guards=True,
        weights=place,
        caveats=(_ATTACHED,) if place is WeightsPlace.ATTACHED else (),
        weight_names=tuple(weight.name for weight in weights),
        lossy=_lossy(source),
    )


def _axes(source: str, index: int) -> tuple[Axis, ...] | None:
    """From the package's own check of that input. An axis whose length the code never reads follows another."""
    check = re.search(rf"void check_input_{index}\(.*?\n\}}", source, re.DOTALL)
    if check is None or not (sizes := re.search(r"auto (\w+_size) = ", check[0])):
        return None
    sides = re.findall(rf"{sizes[1]}\[(\d+)\]", source) + re.findall(r"_stride\[(\d+)\]", check[0])

    def axis(side: int) -> Axis:
        length = rf"{sizes[1]}\[{side}\]"
        if fixed := re.search(rf"\((\d+) != {length}\)", check[0]):
            return Axis(int(fixed[1]), int(fixed[1]))
        least, most = (re.search(rf"\({length} {sign} (\d+)\)", check[0]) for sign in "<>")
        read = re.search(rf"int64_t (\w+) = {length};", source)
        # A length that is a multiple is read under a name of its own, and then divided.
        step = read and re.search(rf"int64_t s\d+ = .*\b{read[1]}\b\D+?(\d+)L", source)
        is_a_symbol = read is not None and re.fullmatch(r"s\d+", read[1]) is not None
        return Axis(
            max(1, int(least[1])) if least else 1,
            int(most[1]) if most else None,
            step=int(step[1]) if step and not is_a_symbol else 1,
            follows=read is None,
        )

    return tuple(map(axis, range(max(map(int, sides), default=-1) + 1)))


def _lossy(source: str) -> str | None:
    """Casts that only round are fused away, so a narrow buffer in a float32 model is what a matrix product takes."""
    weights = [weight for weight in _weights(source, folded=True) if len(weight.shape) > 1]
    calls = " ".join(re.findall(r"aoti_torch_(?:cpu|cuda)_(\w+)\(", source))
    found = lossy.of_weights((str(weight.dtype), math.prod(weight.shape)) for weight in weights)
    narrow = re.search(rf"aoti_torch_empty_strided\(.*cached_torch_dtype_({'|'.join(lossy.HALVES)})\b", source)
    taken = set(re.findall(r"_expected_dtype = aoti_torch_dtype_(\w+)\(", source))
    is_wide = "float32" in taken and taken.isdisjoint(lossy.HALVES)
    return found or lossy.of_operators(calls) or (lossy.autocast(narrow[1]) if narrow and is_wide else None)


def weights_for(file: str, facts: FileFacts, of_model: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """By the package's names. Its loader copies bytes unchecked, so each is laid out just as it was compiled for."""
    with zipfile.ZipFile(file) as archive:
        wanted = _weights(_source(archive, facts))
        found = _attached(archive, facts) if facts.weights is WeightsPlace.ATTACHED else _renamed(of_model, wanted)
    for weight in wanted:
        if weight.name not in found or found[weight.name].shape != weight.shape:
            raise UsageError(f"The package must be given {weight.name}, of the shape {list(weight.shape)}.")
    return {weight.name: _laid_out(found[weight.name], weight) for weight in wanted}


def fitted(file: str, model_name: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Those of the tensors that have the shape of the package's weight of that name, laid out as it is."""
    with zipfile.ZipFile(file) as archive:
        wanted = _weights(_source(archive, FileFacts(model_names=(model_name,))))
    fitting = (weight for weight in wanted if weight.name in tensors and tensors[weight.name].shape == weight.shape)
    return {weight.name: _laid_out(tensors[weight.name], weight) for weight in fitting}


def _files_of_model(archive: zipfile.ZipFile, facts: FileFacts) -> list[str]:
    return [name for name in archive.namelist() if f"data/aotinductor/{facts.model_names[0]}/" in name]


def _source(archive: zipfile.ZipFile, facts: FileFacts) -> str:
    """Empty where it was taken out."""
    return "".join(archive.read(name).decode() for name in _files_of_model(archive, facts) if name.endswith(".cpp"))


def _structure(source: str, variable: str) -> pytree.TreeSpec:
    """A long one is written as several raw strings."""
    strings = re.findall(rf'{variable} =((?:\s*R"\(.*\)")+)', source)[0]
    return pytree.treespec_loads("".join(re.findall(r'R"\((.*)\)"', strings)))


def _weights(source: str, folded: bool = False) -> list[_Weight]:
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


def _attached(archive: zipfile.ZipFile, facts: FileFacts) -> dict[str, torch.Tensor]:
    table = next(name for name in _files_of_model(archive, facts) if name.endswith(_WEIGHTS_TABLE))
    folder = f"{table.partition('data/aotinductor/')[0]}data/weights"
    return {
        name: torch.load(io.BytesIO(archive.read(f"{folder}/{file}")), "cpu", weights_only=True).as_strided(*layout)
        for name, (file, *layout) in json.loads(archive.read(table)).items()
    }


def _renamed(weights: Mapping[str, torch.Tensor], wanted: list[_Weight]) -> dict[str, torch.Tensor]:
    """A wrapper adds a prefix to every name, and a part of the model lacks one. The fit with most names is taken."""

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


def _laid_out(tensor: torch.Tensor, weight: _Weight) -> torch.Tensor:
    copy = torch.empty_strided(weight.shape, weight.strides, dtype=weight.dtype)
    distinct = tuple(slice(None if stride else 1) for stride in weight.strides)  # An expanded tensor repeats itself.
    copy[distinct] = tensor.detach()[distinct]
    return copy
