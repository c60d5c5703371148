"""Tries a case on inputs that it was not exported for."""

import dataclasses

from vitbench.core.launching.launcher import Launcher
from vitbench.records.errors import Cause, Failure
from vitbench.records.job import Loadable, Mode
from vitbench.records.launch import Check, Stage


def probe_hazards(launcher: Launcher, loadable: Loadable) -> tuple[tuple[Check, ...], Failure | None]:
    """Runs every hazard probe. If one kills the process, its failure is recorded and the rest run in a new process.

    Returns the checks, and the failure of a launch that did not get as far as a probe, if there was one.
    """
    checks: tuple[Check, ...] = ()
    while len(checks) < len(loadable.model.facts.answers.hazards):
        launch = launcher.run(loadable, Mode.HAZARDS, first_probe=len(checks))
        checks += tuple(launch.checks)
        if (failure := launch.failure) is None or launch.stage is not Stage.HAZARDS:
            return checks, failure
        if launch.probe == len(checks):
            fatal = failure if failure.cause.blameless else dataclasses.replace(failure, cause=Cause.CRASHED)
            checks += (Check(Stage.HAZARDS, len(checks), failure=fatal),)
    return checks, None
