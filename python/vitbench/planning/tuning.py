"""What `tune` tries: every route that the formats describe and that suits the machine."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vitbench.formats import CUSTOM, FORMATS
from vitbench.planning.cases import Request, plan_cases
from vitbench.records.case import Case
from vitbench.records.errors import UsageError
from vitbench.records.target import EAGER, Target
from vitbench.records.words import Precision

_WIDEST_FIRST = (Precision.FLOAT32, Precision.TF32, Precision.FLOAT16, Precision.BFLOAT16)
# As Linux names them, for x86 and for Arm. Without one, the precision is emulated, and slower than float32.
_CPU_INSTRUCTIONS = {
    Precision.FLOAT16: {"avx512_fp16", "amx_fp16", "asimdhp"},
    Precision.BFLOAT16: {"avx512_bf16", "amx_bf16", "bf16"},
}
_NO_BUDGET = "lossy, and there is no budget. Add --inputs, and --min-cosine or --min-top1"


@dataclass(frozen=True)
class Machine:
    resolve_device: Callable[[str], str]
    version_of: Callable[[str], str | None]
    """Of an installed distribution."""
    cpu_features: Collection[str]


@dataclass(frozen=True)
class TuningPlan:
    cases: Sequence[Case]
    """Of one reference, with eager first."""
    left_out: Mapping[str, str]
    """Why, for each route and precision."""


def plan_tuning(request: Request, machine: Machine) -> TuningPlan:
    usual = plan_cases(request, machine.resolve_device)
    eager, *others = _widest_first([case for case in usual if case.is_eager])
    device, precision = eager.reference.device.partition(":")[0], eager.reference.precision
    has_budget = any(case.budget for case in usual)
    named = list(dict.fromkeys(case.target for case in usual if case.asked_by_name and not case.is_eager))

    targets = [*named, *_lossy_routes(named)] if named else [*_every_route()]
    lacks = {target: _lack(target, device, has_budget, machine) for target in targets if target not in named}
    left_out = {str(target): why for target, why in lacks.items() if why}
    flags = replace(
        request.flags, format=tuple(each for each in targets if not lacks.get(each)), precision=(precision,)
    )
    cases = plan_cases(replace(request, flags=flags), machine.resolve_device)

    if others and not has_budget:
        raise UsageError(f"A precision below {precision} is {_NO_BUDGET}, or give one --precision.")
    lower = [case.reference.precision for case in others] or _below(precision, device)
    for each in () if others else lower:
        if device == "cpu" and _CPU_INSTRUCTIONS[each].isdisjoint(machine.cpu_features):
            left_out[str(each)] = f"this CPU has no instructions for it. --precision {precision},{each} tries it"
        elif not has_budget:
            left_out[str(each)] = _NO_BUDGET
    if not (to_lower := _to_lower(cases, named)):
        left_out |= dict.fromkeys(map(str, lower), "only an exact, built-in route is tried in a lower precision")
    lowered = [replace(case, lowered_to=each) for each in lower if str(each) not in left_out for case in to_lower]
    return TuningPlan([*cases, *lowered], left_out)


def _widest_first(eagers: Sequence[Case]) -> list[Case]:
    if len({replace(case.reference, precision=Precision.FLOAT32) for case in eagers}) > 1:
        raise UsageError(
            "`tune` ranks files against one eager, and the fastest differs from one batch or size to the next. "
            "Give one --batch and one --size, and tune each of the others into its own --artifacts."
        )
    return sorted(eagers, key=lambda case: _WIDEST_FIRST.index(case.reference.precision))


def _every_route() -> Iterator[Target]:
    for format in (each for each in FORMATS.values() if each.name not in (EAGER, CUSTOM)):
        usual = format.routes_for(None)
        if sum(not route.last_resort for route in usual) <= 1:
            yield Target(format.name)
        else:
            yield from (Target(format.name, route.name) for route in usual)
        yield from (Target(format.name, route.name) for route in format.routes if route not in usual)


def _lossy_routes(named: Sequence[Target]) -> Iterator[Target]:
    for format in (FORMATS[target.format] for target in named if target.route is None):
        own = (Target(format.name, route.name) for route in format.routes if route.lossy)
        yield from (target for target in own if target not in named)


def _lack(target: Target, device: str, has_budget: bool, machine: Machine) -> str | None:
    """Why it is left out, if it is."""
    format = FORMATS[target.format]
    if not (routes := format.routes_for(target.route)):
        return f"it has no file to ship. --format {target} ranks it"
    if routes[0].last_resort:
        return "it makes the same file as the route before it, unless that one fails"
    if device not in routes[0].devices:
        return f"not for {device}"
    if missing := [name for name in format.needs_for(target.route) if machine.version_of(name) is None]:
        return f"not installed. Run `pip install {' '.join(missing)}`"
    return _NO_BUDGET if routes[0].lossy and not has_budget else None


def _below(precision: Precision, device: str) -> list[Precision]:
    """Neither of the two halves is below the other."""
    lower = _WIDEST_FIRST[_WIDEST_FIRST.index(precision) + 1 :] if precision.dtype == "float32" else ()
    return [each for each in lower if device != "cpu" or each in _CPU_INSTRUCTIONS]


def _to_lower(cases: Sequence[Case], named: Sequence[Target]) -> list[Case]:
    """The exact targets that were named. Where none was, each format once, by the first of its routes that works."""
    exact = [case for case in cases if _is_exact(case.target)]
    if named:
        return exact
    return list({case.target.format: replace(case, target=Target(case.target.format)) for case in exact}.values())


def _is_exact(target: Target) -> bool:
    """An exporter picks its own precision."""
    return target.exporter is None and any(not each.lossy for each in FORMATS[target.format].routes_for(target.route))
