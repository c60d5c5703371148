"""Parses the SELECT options, from flags and from suites."""

import ast
import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from vitbench.core.planning.exporters import parse_exporter, parse_function
from vitbench.core.planning.labels import read_labels
from vitbench.core.planning.specs import existing, located
from vitbench.formats import CUSTOM, FORMATS, NAMED, RUNTIME
from vitbench.records import secrets
from vitbench.records.case import Dynamic, Range, Size
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.target import EAGER, Target, UserFunction
from vitbench.records.waivers import parse_waivers
from vitbench.records.words import Precision, Verdict, Word

W = TypeVar("W", bound=Word)
MOST_BATCH, MOST_SIDE = 65_536, 16_384
BARE_RANGE = (0, 0)
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")
_PRECISIONS = {"fp32": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16"}


class ForEveryFormat(dict[Target, float]):
    """A `min_speedup` table that was written as one number for all formats."""


@dataclass(frozen=True)
class Selection:
    """The options that select cases. A field is None if it was not given."""

    format: tuple[Target, ...] | None = None
    device: str | None = None
    precision: tuple[Precision, ...] | None = None
    batch: tuple[int, ...] | None = None
    size: tuple[Size, ...] | None = None
    dynamic: Dynamic | None = None
    inputs: tuple[str, ...] | None = None
    pretrained: bool | None = None
    weights: str | None = None
    weights_key: str | None = None
    submodule: str | None = None
    output: tuple[str, ...] | None = None
    model_kwargs: Mapping[str, str] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    crop_pct: float | None = None
    crop_mode: str | None = None
    interpolation: str | None = None
    preprocessing: str | None = None
    min_cosine: float | None = None
    min_top1: float | None = None
    validation: str | None = None
    metric: UserFunction | None = None
    max_accuracy_drop: float | None = None
    runtime: UserFunction | None = None
    min_speedup: Mapping[Target, float] | None = None
    margin: float | None = None
    expect: Mapping[Target, Verdict] | None = None
    allow: tuple[str, ...] | None = None
    max_startup: float | None = None
    labels: tuple[str, ...] | None = None

    def over(self, base: "Selection") -> "Selection":
        """Returns this selection with its unset fields taken from `base`. Tables are merged key by key."""
        overrides = {key: value for key, value in vars(self).items() if value is not None}
        if self.pretrained or self.weights:
            overrides = {"pretrained": None, "weights": None, **overrides}
        merged = {
            key: {**(getattr(base, key) or {}), **value}
            for key, value in overrides.items()
            if isinstance(value, Mapping)
        }
        waivers = {"allow": (*(base.allow or ()), *self.allow)} if self.allow else {}
        return dataclasses.replace(base, **{**overrides, **merged, **waivers})


def parse_selection(values: Mapping[str, Any], folder: Path = Path()) -> Selection:
    """Parses flags or a suite's table. A relative path is looked for in `folder`, and then in the current one."""
    parsers: dict[str, Callable[[Any], Any]] = {
        "format": lambda value: _parse_list(lambda item: parse_target(item, folder), value),
        "device": parse_device,
        "precision": lambda value: _parse_list(
            lambda item: parse_word(Precision, _PRECISIONS.get(item.lower(), item)), value
        ),
        "batch": lambda value: _parse_list(lambda item: _count(item, MOST_BATCH), value),
        "size": lambda value: _parse_list(_size, value),
        "dynamic": _dynamic,
        "inputs": lambda value: tuple(existing(item, folder) for item in _paths(value, folder)),
        "pretrained": _boolean,
        "weights": lambda value: existing(value, folder, file=True),
        "weights_key": _name,
        "submodule": _name,
        "output": lambda value: _parse_list(str, value),
        "model_kwargs": _kwargs,
        "mean": _per_channel,
        "std": _standard_deviations,
        "crop_pct": _crop_share,
        "crop_mode": lambda value: _one_of(value, ("center", "squash")),
        "interpolation": lambda value: _one_of(value, _INTERPOLATIONS),
        "preprocessing": lambda value: _one_of(value, ("library",)),
        "allow": lambda value: parse_waivers(value if isinstance(value, list) else [value]),
        "max_startup": _seconds,
        "labels": lambda value: read_labels(existing(value, folder, file=True)),
        "min_cosine": _share,
        "min_top1": _share,
        "validation": lambda value: existing(value, folder),
        "metric": lambda value: parse_function(str(value), folder, "outputs, path"),
        "max_accuracy_drop": _points,
        "runtime": lambda value: parse_function(str(value), folder, "path, device"),
        "min_speedup": lambda value: _min_speedups(value, folder),
        "margin": parse_margin,
        "expect": lambda value: {
            _table_key(key, folder): parse_word(Verdict, item) for key, item in _table(value).items()
        },
    }
    parsed = {}
    for key, value in values.items():
        if key not in parsers:
            raise UsageError(
                f"Unknown key {key!r}.{suggestion(key, parsers)} "
                f"The keys are {', '.join(parsers)}. Other flags go on the command line."
            )
        try:
            parsed[key] = None if value is None else parsers[key](value)
        except UsageError as error:
            raise UsageError(f"Bad {key.replace('_', '-')}: {error}") from None
    if parsed.get("pretrained") and parsed.get("weights"):
        raise UsageError("Both pretrained and weights are given. Keep one.")
    return Selection(**parsed)


def parse_word(kind: type[W], value: Any) -> W:
    try:
        return kind(str(value).strip().lower())
    except ValueError:
        raise UsageError(
            f"{value!r} is not one of {', '.join(kind)}.{suggestion(str(value), map(str, kind))}"
        ) from None


def parse_target(value: Any, folder: Path = Path()) -> Target:
    name, colon, route = (part.strip().lower() for part in str(value).partition(":"))
    if name not in NAMED:
        return parse_exporter(str(value), folder)
    routes = [route.name for route in FORMATS[name].routes]
    if colon and route not in routes:
        raise UsageError(f"{name} has no route {route!r}. Its routes are: {', '.join(routes) or 'none'}.")
    return Target(name, route or None)


def _table_key(value: Any, folder: Path) -> Target:
    """Parses a key of a per-format table. It may also name all exporters, or all files that `--runtime` loads."""
    return Target(name) if (name := str(value).strip().lower()) in (CUSTOM, RUNTIME) else parse_target(value, folder)


def parse_device(value: Any) -> str:
    if not (match := re.fullmatch(r"(auto|cpu)|cuda(?::(\d{1,3}))?", str(value).strip().lower())):
        raise UsageError(f"{value!r} is not auto, cpu, cuda or cuda:N.")
    return match[1] or (f"cuda:{int(match[2])}" if int(match[2] or 0) else "cuda")


def parse_margin(value: Any) -> float:
    margin = _number(str(value).strip().removesuffix("%"))
    if margin < 0:
        raise UsageError(f"{value!r} is negative. Give a percentage, such as 5.")
    return margin


def _parse_list(parse: Callable[[str], Any], value: Any) -> tuple[Any, ...]:
    """Parses one value, a list or a comma-separated list into a tuple without duplicates."""
    items = [part for item in (value if isinstance(value, list) else [value]) for part in str(item).split(",")]
    if not any(item.strip() for item in items):
        raise UsageError("it is empty. Give a value, or leave it out.")
    return tuple(dict.fromkeys(parse(item.strip()) for item in items if item.strip()))


def _name(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"{value!r} is no name. Give one, or leave it out.")
    return value.strip()


def _count(text: str, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or not 1 <= int(text) <= most:
        raise UsageError(f"{text!r} is not a whole number from 1 to {most:,}.")
    return int(text)


def _number(value: Any) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"{value!r} is not a number.")
    return number


def _share(value: Any) -> float:
    if not 0 < (share := _number(value)) <= 1:
        raise UsageError(f"{value!r} is not above 0 and at most 1. Give a number such as 0.95.")
    return share


def _seconds(value: Any) -> float:
    if (seconds := _number(str(value).strip().lower().removesuffix("s"))) <= 0:
        raise UsageError(f"{value!r} is not a number of seconds above 0.")
    return seconds


def _per_channel(value: Any) -> tuple[float, ...]:
    items = [
        part for item in (value if isinstance(value, list) else [value]) for part in re.split(r"[,\s]+", str(item))
    ]
    numbers = tuple(_number(item.strip("[]()")) for item in items if item.strip("[]()"))
    if len(numbers) not in (1, 3):
        raise UsageError(
            f"it has {len(numbers)} numbers. Give one, or one for each of red, green and blue: 0.5,0.4,0.4."
        )
    if max(map(abs, numbers)) > 2:
        raise UsageError("it is on a scale of 0 to 1, as timm's is. Divide a figure for pixels of 0 to 255 by 255.")
    return numbers


def _standard_deviations(value: Any) -> tuple[float, ...]:
    if min(numbers := _per_channel(value)) <= 0:
        raise UsageError("each must be above 0, for the pixels are divided by it.")
    return numbers


def _crop_share(value: Any) -> float:
    if not 0.1 <= (share := _number(value)) <= 2:
        raise UsageError(
            f"{value!r} is not from 0.1 to 2. Give the share of each side that the crop keeps, such as 0.875."
        )
    return share


def _one_of(value: Any, words: tuple[str, ...]) -> str:
    if (word := str(value).strip().lower()) not in words:
        raise UsageError(f"{value!r} is not one of {', '.join(words)}.{suggestion(word, words)}")
    return word


def _points(value: Any) -> float:
    if not 0 < (points := _number(str(value).strip().removesuffix("%"))) <= 100:
        raise UsageError(f"{value!r} is not above 0 and at most 100. Give points of accuracy, such as 1 or 0.5.")
    return points


def _size(text: str) -> Size:
    if not (match := re.fullmatch(r"(\w+?)(?:\s*[xX×]\s*(\w+))?", text)):
        raise UsageError(f'{text!r} is no size. Write 224, or "192x256" for height and width.')
    return _count(match[1], MOST_SIDE), _count(match[2] or match[1], MOST_SIDE)


def _dynamic(value: Any) -> Dynamic:
    def parse(text: str) -> tuple[str, Range]:
        if not (match := re.fullmatch(r"(batch|size|none$)(?:=(\w+):(\w+))?", re.sub(r"\s", "", text.lower()))):
            raise UsageError(f"{text!r} is not batch, size, batch=MIN:MAX, size=MIN:MAX or none.")
        if match[2] is None:
            return match[1], BARE_RANGE
        low, high = (_count(end, MOST_BATCH if match[1] == "batch" else MOST_SIDE) for end in match.group(2, 3))
        if low >= high:
            raise UsageError(f"in {text!r}, MIN must be less than MAX.")
        return match[1], (low, high)

    ranges = dict(_parse_list(parse, value)) if value != [] else {}
    if "none" in ranges:
        if len(ranges) > 1:
            raise UsageError("none stands alone. Leave out `none`, or the rest.")
        return Dynamic(none=True)
    return Dynamic(
        ranges.get("batch"), "size" in ranges, None if ranges.get("size") == BARE_RANGE else ranges.get("size")
    )


def _boolean(value: Any) -> bool:
    if str(value).strip().lower() not in ("true", "false"):
        raise UsageError(f"{value!r} is not true or false.")
    return str(value).strip().lower() == "true"


def _table(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{value!r} is not a table by format, such as {{ {NAMED[1]} = … }}.")
    return value


def _min_speedups(value: Any, folder: Path) -> dict[Target, float]:
    table = value if isinstance(value, Mapping) else {format: value for format in FORMATS if format != EAGER}
    speedups = {_table_key(key, folder): _number(item) for key, item in table.items()}
    if any(speedup <= 0 for speedup in speedups.values()):
        raise UsageError("a speedup must be above 0. As fast as eager is 1.0.")
    return speedups if isinstance(value, Mapping) else ForEveryFormat(speedups)


def _kwargs(value: Any) -> dict[str, str]:
    """Returns the source text of each model argument's value, from a table or from KEY=VALUE items."""
    if isinstance(value, Mapping):
        if invalid := [key for key, item in value.items() if _literal_source(repr(item)) != repr(item)]:
            raise UsageError(f"the value of {invalid[0]} is no Python literal. Write it as text.")
        return {key: repr(item) for key, item in value.items()}
    kwargs = {}
    for item in value if isinstance(value, list) else [value]:
        key, equals, text = (part.strip() for part in str(item).partition("="))
        if not equals or not key.isidentifier():
            shown = secrets.HIDDEN if secrets.is_secret(key="", value=item) else repr(item)
            raise UsageError(f"{shown} is not KEY=VALUE.")
        kwargs[key] = _literal_source(text)
    return kwargs


def _literal_source(text: str) -> str:
    """Returns the canonical text of a Python literal. Any other text is quoted as a string."""
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
        return text if isinstance(value, set) or "inf" in repr(value) else repr(value)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return repr(text)


def _paths(value: Any, folder: Path) -> Iterable[str]:
    """Yields the paths in a value, splitting at commas unless the whole text names an existing path."""
    for item in map(str, value if isinstance(value, list) else [value]):
        yield from [item] if located(item, folder) else filter(None, map(str.strip, item.split(",")))
