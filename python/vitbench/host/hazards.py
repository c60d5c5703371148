"""Tries a case on inputs that it was not exported for."""

import dataclasses

from vitbench.host.launcher import Launcher
from vitbench.records.errors import Cause
from vitbench.records.job import Mode
from vitbench.records.launch import Check, Stage


def probe_hazards(launcher: Launcher) -> list[Check]:
    """A probe that takes the process down gets its failure, and the others a new process."""
    checks: list[Check] = []
    while len(checks) < len(launcher.model.survey.hazards):
        record = launcher.run(Mode.HAZARDS, first_probe=len(checks))
        checks += record.checks
        if record.failure is None or record.stage is not Stage.HAZARDS:
            break
        if record.probe == len(checks):
            fatal = (
                record.failure
                if record.failure.cause.blameless
                else dataclasses.replace(record.failure, cause=Cause.CRASHED)
            )
            checks.append(Check(Stage.HAZARDS, len(checks), failure=fatal))
    return checks
