"""What `tune` tries: every route that the formats describe and that suits the machine."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vitbench.core.planning.cases import Request, plan_cases
from vitbench.formats import FORMATS, NAMED
from vitbench.formats.description import Format, Route
from vitbench.records.case import Case, Dynamic, Reference
from vitbench.records.errors import UsageError
from vitbench.records.target import EAGER, Target
from vitbench.records.words import Precision

_WIDEST_FIRST = (Precision.FLOAT32, Precision.TF32, Precision.FLOAT16, Precision.BFLOAT16)
# As Linux names them, for x86 and for Arm. Without one, the precision is emulated, and slower than float32.
_CPU_INSTRUCTIONS = {
    Precision.FLOAT16: {"avx512_fp16", "amx_fp16", "asimdhp"},
    Precision.BFLOAT16: {"avx512_bf16", "amx_bf16", "bf16"},
}
_NO_BUDGET = "lossy, and there is no budget. Add --min-cosine, --min-top1 or --max-accuracy-drop"


@dataclass(frozen=True)
class Machine:
    resolve_device: Callable[[str], str]
    version_of: Callable[[str], str | None]
    """Of an installed distribution."""
    cpu_features: Collection[str]


@dataclass(frozen=True)
class TuningPlan:
    cases: Sequence[Case]
    """Of one reference a batch, each with eager first."""
    left_out: Mapping[str, str]
    """Why, for each route and precision."""
    held_back: Sequence[Case] = ()
    """Those that are slow to make. The first round shows whether they are worth it."""


def plan_tuning(request: Request, machine: Machine) -> TuningPlan:
    usual = plan_cases(request, machine.resolve_device)
    precision, *others = _precisions([case.reference for case in usual])
    device = usual[0].reference.device.partition(":")[0]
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
    lower = others or _below(precision, device)
    for each in () if others else lower:
        if device == "cpu" and _CPU_INSTRUCTIONS[each].isdisjoint(machine.cpu_features):
            left_out[str(each)] = f"this CPU has no instructions for it. --precision {precision},{each} tries it"
        elif not has_budget:
            left_out[str(each)] = _NO_BUDGET
    if not (to_lower := _to_lower(cases, named)):
        left_out |= dict.fromkeys(map(str, lower), "only an exact, built-in route is tried in a lower precision")
    lowered = [replace(case, lowered_to=each) for each in lower if str(each) not in left_out for case in to_lower]
    for case in [each for each in lowered if device == "cpu" and each.precision not in _format(each).lowers_on_cpu]:
        left_out[f"{case.target} in {case.precision}"] = "its runtime cannot be given that precision on a CPU"
        lowered.remove(case)
    later = [case for case in cases if case.target not in named and (route := route_of(case)) and route.is_held_back]
    return TuningPlan([*(case for case in cases if case not in later), *lowered], left_out, later)


def in_order_of_promise(plan: TuningPlan) -> list[list[Case]]:
    """The steps in which the cases are made: the likely winners, what mends them, the others, and their variants."""

    def is_likely(case: Case) -> bool:
        return (
            case.target.exporter is not None or case.reference.device.partition(":")[0] in _format(case).often_wins_on
        )

    first = [case for case in plan.cases if case.is_eager or is_likely(case)]
    if all(case.is_eager for case in first):
        first = list(plan.cases)
    mending = [case for case in plan.held_back if (route := route_of(case)) and route.mends]
    others = [case for case in plan.cases if case not in first]
    return [first, mending, others, [case for case in plan.held_back if case not in mending]]


def route_of(case: Case) -> Route | None:
    """The first that it tries."""
    return next(iter(_format(case).routes_for(case.target.route)), None)


def _format(case: Case) -> Format:
    return FORMATS[case.target.format]


def _precisions(references: Sequence[Reference]) -> list[Precision]:
    """The widest first."""
    if len({replace(each, precision=Precision.FLOAT32, batch=1, dynamic=Dynamic()) for each in references}) > 1:
        raise UsageError(
            "`tune` ranks the files of one model at one size, for another size is another task. "
            "Give one --size, and tune each of the others into its own --artifacts."
        )
    return [each for each in _WIDEST_FIRST if any(reference.precision is each for reference in references)]


def _every_route() -> Iterator[Target]:
    for format in (FORMATS[name] for name in NAMED if name != EAGER):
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
    if routes[0].instruction_sets and set(routes[0].instruction_sets).isdisjoint(machine.cpu_features):
        return "this CPU has no instructions for it"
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
    return list(dict.fromkeys(replace(case, target=Target(case.target.format)) for case in exact))


def _is_exact(target: Target) -> bool:
    """An exporter picks its own precision."""
    return target.exporter is None and any(not each.lossy for each in FORMATS[target.format].routes_for(target.route))
