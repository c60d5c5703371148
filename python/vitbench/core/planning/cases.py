"""Expands models, a suite and flags into the cases that they ask for."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

from vitbench.core.planning import ranges
from vitbench.core.planning.selection import BARE_RANGE, ForEveryFormat, Selection
from vitbench.core.planning.suites import Suite, load_suite
from vitbench.formats import FORMATS
from vitbench.records.case import (
    DEFAULT_SIZE,
    Budget,
    Case,
    Dynamic,
    Model,
    Preprocessing,
    Reference,
    Source,
    Validation,
    size_text,
)
from vitbench.records.errors import UsageError
from vitbench.records.target import EAGER, Target, UserFunction
from vitbench.records.words import Precision

T = TypeVar("T")
MOST_CASES = 10_000
MOST_PROBE_VALUES = 1 << 30


@dataclass(frozen=True)
class Request:
    models: tuple[Model, ...] = ()
    suite: Suite | None = None
    flags: Selection = dataclasses.field(default_factory=Selection)

    @property
    def runtime(self) -> UserFunction | None:
        """The `--runtime` function that loads the files of `check`, from the flags or else the suite."""
        suite = self.suite or Suite(Selection(), ())
        tables = (table for model in self.models for _, table in _entries_for(model, suite))
        return next((selection.runtime for selection in [self.flags, *tables, suite.top] if selection.runtime), None)

    @property
    def kwargs(self) -> list[tuple[str, str]]:
        """All model kwargs in the flags and the suite, for any model."""
        tables = [self.suite.top, *(table for _, table in self.suite.models)] if self.suite else []
        return [kwarg for selection in [self.flags, *tables] for kwarg in (selection.model_kwargs or {}).items()]


def plan_cases(request: Request, resolve_device: Callable[[str], str], *, exports: bool = True) -> list[Case]:
    """Returns the requested cases, eager first in each reference. If one is asked for twice, the later one wins."""
    suite = request.suite
    if suite is None and not request.models:
        suite = load_suite(resolve_device(request.flags.device or "auto").partition(":")[0])
    suite = suite or Suite(Selection(), ())
    entries = [entry for model in request.models for entry in _entries_for(model, suite)] or list(suite.models)
    if not entries:
        raise UsageError("The suite has no models. Add a [[models]] table, or name a model.")
    if pattern := next((model for model, _ in entries if model.is_pattern), None):
        raise UsageError(f"{pattern.spec!r} is a pattern, and only `vitbench sweep` takes those. Name each model.")
    _refuse_unused_settings(suite, request, exports)
    selections = [(model, request.flags.over(table.over(suite.top))) for model, table in entries]
    if (count := sum(_count(selection) for _, selection in selections)) > MOST_CASES:
        raise UsageError(
            f"That is {count:,} cases, and the limit is {MOST_CASES:,}. Split them among several commands."
        )
    asked = [
        (case, Dynamic() if selection.dynamic is None else selection.dynamic)
        for model, selection in selections
        for case in _cases(model, selection, resolve_device(selection.device or "auto"))
    ]
    cases = {(case.reference, case.target): case for case, _ in asked}
    return ranges.joined(list(cases.values()), {case.reference: dynamic for case, dynamic in asked})


def _refuse_unused_settings(suite: Suite, request: Request, exports: bool) -> None:
    """Raises if a `runtime` or `min_speedup` applies to no case, since it would then seem to hold.

    A suite's setting may go unused where flags narrow the suite.
    """
    tables = [table for _, table in suite.models]
    all_tables = tables + [table for model in request.models for _, table in _entries_for(model, suite)]
    for written, served in [
        (request.flags, all_tables),
        (suite.top, all_tables),
        *((table, [table]) for table in tables),
    ]:
        selections = (table.over(suite.top) for table in served)
        targets = {
            target
            for base in selections
            for variant in (base, request.flags.over(base))
            for target in _targets(variant)
        }
        targets.remove(Target(EAGER))
        if exports and written.runtime and not any(target.exporter for target in targets):
            raise UsageError(
                "--runtime would not be called, because vitbench runs the files of its own routes itself. "
                "Give --format the exporter that saves your runtime's file, or leave --runtime out."
            )
        for key in () if isinstance(written.min_speedup, ForEveryFormat) else written.min_speedup or ():
            if not any(_entry_for_target(target, {key: True}) for target in targets):
                raise UsageError(
                    f"min_speedup names {key}, which matches no case that is held against eager: there are "
                    f"{', '.join(sorted(map(str, targets))) or 'none'}. Add it to `format`, or take it out."
                )


def _entries_for(model: Model, suite: Suite) -> list[tuple[Model, Selection]]:
    return [entry for entry in suite.models if entry[0].spec == model.spec] or [(model, Selection())]


def _targets(selection: Selection) -> list[Target]:
    usual = (Target(format.name) for format in FORMATS.values() if format.by_default)
    return list(dict.fromkeys([Target(EAGER), *(selection.format or usual)]))


def _count(selection: Selection) -> int:
    lists: list[Sequence[object] | None] = [selection.precision, selection.batch, selection.size, _targets(selection)]
    return math.prod(len(values) for values in lists if values)


def _cases(model: Model, selection: Selection, device: str) -> Iterator[Case]:
    # These sources bring their own weights, so the flag changes nothing, and must not change the id.
    pretrained = bool(selection.pretrained) and model.source not in (Source.HF, Source.FILE, Source.MODULE)
    pretrained |= model.pretrained and not selection.weights  # timm's `local-dir:` and `hf-hub:`.
    kwargs = tuple(sorted((selection.model_kwargs or {}).items()))
    model = dataclasses.replace(
        model,
        kwargs=kwargs,
        pretrained=pretrained,
        weights=selection.weights,
        weights_key=selection.weights_key,
        submodule=selection.submodule,
        outputs=selection.output or (),
        preprocessing=_preprocessing(selection),
    )
    budget, validation = _budget(model, selection), _validation(selection)
    stand_in = (validation.path,) if budget and validation and not selection.inputs else ()
    precisions = selection.precision or [Precision.FLOAT32 if device == "cpu" else Precision.FLOAT16]
    for precision, batch, size in product(precisions, selection.batch or [1], selection.size or [None]):
        dynamic = _dynamic_at(batch, Dynamic() if selection.dynamic is None else selection.dynamic)
        reference = Reference(
            model, device, precision, batch, size, dynamic, selection.inputs or stand_in, samples_inputs=bool(stand_in)
        )
        _refuse_too_large(reference)
        for target in _targets(selection):
            if budget is None and any(route.mends for route in FORMATS[target.format].routes_for(target.route)):
                raise UsageError(
                    f"{target} leaves in float what a budget needs. "
                    "Give --min-cosine, --min-top1 or --max-accuracy-drop."
                )
            yield Case(
                reference,
                target,
                asked_by_name=target in (selection.format or ()),
                margin_percent=selection.margin,
                min_speedup=_entry_for_target(target, selection.min_speedup),
                expected=_entry_for_target(target, selection.expect),
                budget=None if target.format == EAGER else budget,
                validation=validation,
                runtime=selection.runtime if target.exporter else None,
                allow=selection.allow or (),
                max_startup_seconds=selection.max_startup,
                labels=selection.labels,
            )


def _preprocessing(selection: Selection) -> Preprocessing | None:
    steps = (selection.mean, selection.std, selection.crop_pct, selection.crop_mode, selection.interpolation)
    preprocessing = Preprocessing(*steps, library=selection.preprocessing is not None)
    return None if preprocessing == Preprocessing() else preprocessing


def _budget(model: Model, selection: Selection) -> Budget | None:
    budget = Budget(selection.min_cosine, selection.min_top1, selection.max_accuracy_drop)
    if budget == Budget():
        return None
    if budget.max_accuracy_drop is not None and selection.validation is None:
        raise UsageError("--max-accuracy-drop is judged on labelled images. Add --validation DIR or FILE.csv.")
    if not selection.inputs and selection.validation is None:
        raise UsageError(
            f"A budget is judged on your own images, and {model.spec} has none. On drawn ones, a file that ignores "
            "its input can score higher than a healthy one. Add --inputs with a few dozen real images."
        )
    return budget


def _validation(selection: Selection) -> Validation | None:
    if selection.validation is None and selection.metric is not None:
        raise UsageError("--metric scores the images of a validation set. Add --validation DIR or FILE.csv.")
    return None if selection.validation is None else Validation(selection.validation, selection.metric)


def _entry_for_target(target: Target, table: Mapping[Target, T] | None) -> T | None:
    """Returns the table's entry for the target, or else the entry for the target's format."""
    return table.get(target, table.get(Target(target.format))) if table else None


def _dynamic_at(batch: int, dynamic: Dynamic) -> Dynamic:
    """Fills in the default range for a bare `--dynamic batch`, and raises if `batch` is outside a given range."""
    if dynamic.batch == BARE_RANGE:
        return dataclasses.replace(dynamic, batch=(1, max(8, batch)))
    if dynamic.batch is not None and not dynamic.batch[0] <= batch <= dynamic.batch[1]:
        low, high = dynamic.batch
        raise UsageError(f"Batch {batch} lies outside --dynamic batch={low}:{high}. Widen that, or give --batch.")
    return dynamic


def _refuse_too_large(reference: Reference) -> None:
    dynamic = reference.dynamic
    batch = dynamic.batch[1] if dynamic.batch else reference.batch
    size = (dynamic.size_range[1],) * 2 if dynamic.size_range else reference.size or DEFAULT_SIZE
    if batch * 3 * size[0] * size[1] > MOST_PROBE_VALUES:
        raise UsageError(
            f"A batch of {batch} at {size_text(size)} is over the limit of 2^30 values a probe. Lower either."
        )
