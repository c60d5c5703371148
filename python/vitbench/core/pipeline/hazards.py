"""Tries a case on inputs that it was not exported for."""

import dataclasses

from vitbench.core.launching.launcher import Launcher
from vitbench.records.errors import Cause, Failure
from vitbench.records.job import Loadable, Mode
from vitbench.records.launch import Check, Stage


def probe_hazards(launcher: Launcher, loadable: Loadable) -> tuple[tuple[Check, ...], Failure | None]:
    """A probe that takes the process down gets its failure, and the others a new process.

    The failure that is returned is that of a launch which did not get as far as a probe.
    """
    checks: tuple[Check, ...] = ()
    while len(checks) < len(loadable.model.facts.answers.hazards):
        seen = launcher.run(loadable, Mode.HAZARDS, first_probe=len(checks))
        checks += tuple(seen.checks)
        if (failure := seen.failure) is None or seen.stage is not Stage.HAZARDS:
            return checks, failure
        if seen.probe == len(checks):
            fatal = failure if failure.cause.blameless else dataclasses.replace(failure, cause=Cause.CRASHED)
            checks += (Check(Stage.HAZARDS, len(checks), failure=fatal),)
    return checks, None
