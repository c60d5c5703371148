"""Tries a case on inputs that it was not exported for."""

import dataclasses

from vitbench.host.launcher import Launcher
from vitbench.records.errors import Cause, Failure
from vitbench.records.job import Mode
from vitbench.records.launch import Check, Stage


def probe_hazards(launcher: Launcher) -> tuple[list[Check], Failure | None]:
    """A probe that takes the process down gets its failure, and the others a new process.

    The failure that is returned is that of a launch which did not get as far as a probe.
    """
    checks: list[Check] = []
    while len(checks) < len(launcher.model.survey.hazards):
        record = launcher.run(Mode.HAZARDS, first_probe=len(checks))
        checks += record.checks
        if (failure := record.failure) is None or record.stage is not Stage.HAZARDS:
            return checks, failure
        if record.probe == len(checks):
            fatal = failure if failure.cause.blameless else dataclasses.replace(failure, cause=Cause.CRASHED)
            checks.append(Check(Stage.HAZARDS, len(checks), failure=fatal))
    return checks, None
