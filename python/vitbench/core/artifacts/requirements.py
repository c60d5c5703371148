"""Whether a format or a route can be used here: the packages that it needs, and the devices that it suits."""

from collections.abc import Iterable

from vitbench.formats import FORMATS
from vitbench.formats.description import Format, Route
from vitbench.records.accuracy import Listed, ListingJob
from vitbench.records.case import Case
from vitbench.records.environment import Installation
from vitbench.records.errors import Cause, Failure, UsageError
from vitbench.system import machine
from vitbench.system.workers import Workers


def lack_for_loading(installation: Installation, format: Format) -> Failure | None:
    """Returns a failure that names the packages missing to load this format, or None."""
    return _missing(installation, format.name, format.needs)


def lack_for_route(installation: Installation, format: Format, route: Route, device: str) -> Failure | None:
    """Returns a failure if the route needs another device, CPU feature or package, or else None."""
    name = f"{format.name}:{route.name}" if route.only_when_pinned else format.name
    if device.partition(":")[0] not in route.devices:
        reason = f"{name} is for {' and '.join(route.devices)} only, and not for {device}."
        return Failure(Cause.USAGE, reason, remedy=f"Give --device {route.devices[0]}, or use another route.")
    if route.instruction_sets and set(route.instruction_sets).isdisjoint(machine.cpu_features()):
        reason = f"{name} needs a CPU with {' or '.join(route.instruction_sets)}, which this one lacks."
        return Failure(Cause.MACHINE, reason, remedy="Use another route.")
    return _missing(installation, name, (*format.needs, *route.needs))


def require_for(installation: Installation, cases: Iterable[Case]) -> None:
    """Raises UsageError if a case's first route cannot be used here, before anything is made or replaced."""
    for case in cases:
        if (format := FORMATS.get(case.target.format)) is not None:
            for route in format.routes_for(case.target.route)[:1]:
                if (lack := lack_for_route(installation, format, route, case.reference.device)) is not None:
                    raise UsageError(f"{lack.reason} {lack.remedy}")


def _missing(installation: Installation, user: str, needs: Iterable[str]) -> Failure | None:
    if not (missing := [name for name in needs if installation.version_of(name) is None]):
        return None
    reason = f"{user} needs {', '.join(missing)}, which the Python of torch {installation.torch} lacks."
    return Failure(Cause.USAGE, reason, remedy=f"Run `pip install {' '.join(missing)}` there.")


def require_validation_sets(workers: Workers, cases: Iterable[Case]) -> None:
    """Lists the validation images up front, so that a mistake in them is reported before the exports."""
    for validation in dict.fromkeys(case.validation for case in cases if case.validation):
        if isinstance(answer := workers.call(ListingJob(validation), Listed), Failure):
            raise UsageError(f"Bad validation: {answer}")
