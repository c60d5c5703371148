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
# CPU flags as Linux names them, for x86 and Arm. Without one, the precision is emulated, and slower than float32.
_CPU_INSTRUCTIONS = {
    Precision.FLOAT16: {"avx512_fp16", "amx_fp16", "asimdhp"},
    Precision.BFLOAT16: {"avx512_bf16", "amx_bf16", "bf16"},
}
_NO_BUDGET = "lossy, and there is no budget. Add --min-cosine, --min-top1 or --max-accuracy-drop"


@dataclass(frozen=True)
class Machine:
    resolve_device: Callable[[str], str]
    version_of: Callable[[str], str | None]
    """Returns the version of an installed distribution, or None."""
    cpu_features: Collection[str]


@dataclass(frozen=True)
class TuningPlan:
    cases: Sequence[Case]
    """The cases to try. There is one reference per batch size, each with eager first."""
    left_out: Mapping[str, str]
    """The reason why each omitted route or precision was left out."""
    held_back: Sequence[Case] = ()
    """The cases that are slow to export. The first round shows whether they are worth it."""


def plan_tuning(request: Request, machine: Machine) -> TuningPlan:
    """Chooses the routes and lower precisions to try, and records why the others are left out."""
    usual = plan_cases(request, machine.resolve_device)
    precision, *others = _precisions([case.reference for case in usual])
    device = usual[0].reference.device.partition(":")[0]
    has_budget = any(case.budget for case in usual)
    named = list(dict.fromkeys(case.target for case in usual if case.asked_by_name and not case.is_eager))

    targets = [*named, *_lossy_routes(named)] if named else [*_every_route()]
    reasons = {target: _why_left_out(target, device, has_budget, machine) for target in targets if target not in named}
    left_out = {str(target): why for target, why in reasons.items() if why}
    flags = replace(
        request.flags, format=tuple(target for target in targets if not reasons.get(target)), precision=(precision,)
    )
    cases = plan_cases(replace(request, flags=flags), machine.resolve_device)

    if others and not has_budget:
        raise UsageError(f"A precision below {precision} is {_NO_BUDGET}, or give one --precision.")
    lower = others or _lower_precisions(precision, device)
    for candidate in () if others else lower:
        if device == "cpu" and _CPU_INSTRUCTIONS[candidate].isdisjoint(machine.cpu_features):
            left_out[str(candidate)] = (
                f"this CPU has no instructions for it. --precision {precision},{candidate} tries it"
            )
        elif not has_budget:
            left_out[str(candidate)] = _NO_BUDGET
    if not (to_lower := _cases_to_lower(cases, named)):
        left_out |= dict.fromkeys(map(str, lower), "only an exact, built-in route is tried in a lower precision")
    lowered = [replace(case, lowered_to=low) for low in lower if str(low) not in left_out for case in to_lower]
    for case in [case for case in lowered if device == "cpu" and case.precision not in _format(case).lowers_on_cpu]:
        left_out[f"{case.target} in {case.precision}"] = "its runtime cannot be given that precision on a CPU"
        lowered.remove(case)
    later = [case for case in cases if case.target not in named and (route := route_of(case)) and route.is_deferred]
    return TuningPlan([*(case for case in cases if case not in later), *lowered], left_out, later)


def export_stages(plan: TuningPlan) -> list[list[Case]]:
    """Splits the cases into export stages: likely winners, routes that fix their accuracy, the rest, and variants."""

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
    """Returns the first route that the case tries."""
    return next(iter(_format(case).routes_for(case.target.route)), None)


def _format(case: Case) -> Format:
    return FORMATS[case.target.format]


def _precisions(references: Sequence[Reference]) -> list[Precision]:
    """Returns the references' precisions, widest first. Raises UsageError unless they share one model and size."""
    if len({replace(ref, precision=Precision.FLOAT32, batch=1, dynamic=Dynamic()) for ref in references}) > 1:
        raise UsageError(
            "`tune` ranks the files of one model at one size, for another size is another task. "
            "Give one --size, and tune each of the others into its own --artifacts."
        )
    return [
        precision for precision in _WIDEST_FIRST if any(reference.precision is precision for reference in references)
    ]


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
        lossy = (Target(format.name, route.name) for route in format.routes if route.lossy)
        yield from (target for target in lossy if target not in named)


def _why_left_out(target: Target, device: str, has_budget: bool, machine: Machine) -> str | None:
    """Returns the reason why the target is left out, or None if it can be tried."""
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


def _lower_precisions(precision: Precision, device: str) -> list[Precision]:
    """Returns the lower precisions to try on the device. Neither float16 nor bfloat16 is below the other."""
    lower = _WIDEST_FIRST[_WIDEST_FIRST.index(precision) + 1 :] if precision.dtype == "float32" else ()
    return [candidate for candidate in lower if device != "cpu" or candidate in _CPU_INSTRUCTIONS]


def _cases_to_lower(cases: Sequence[Case], named: Sequence[Target]) -> list[Case]:
    """Returns the cases to try in lower precisions: the named exact targets, or else each format once, by any route."""
    exact = [case for case in cases if _is_exact(case.target)]
    if named:
        return exact
    return list(dict.fromkeys(replace(case, target=Target(case.target.format)) for case in exact))


def _is_exact(target: Target) -> bool:
    """Whether the target has a built-in route that is not lossy. A user's exporter picks its own precision."""
    return target.exporter is None and any(not route.lossy for route in FORMATS[target.format].routes_for(target.route))
