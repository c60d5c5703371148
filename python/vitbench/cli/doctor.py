"""`vitbench doctor`."""

import argparse

from vitbench.commands.doctor import examine
from vitbench.records.doctor import Health
from vitbench.records.gate import Exit
from vitbench.reporting import terminal
from vitbench.reporting.console import open_console


def command(flags: argparse.Namespace) -> Exit:
    diagnoses = list(examine(flags.timeout))
    terminal.print_diagnoses(open_console(), diagnoses)
    return Exit.USAGE if any(diagnosis.health is Health.MISSING for diagnosis in diagnoses) else Exit.OK
