"""`vitbench doctor`."""

import argparse

from vitbench.core.presenting.console import open_console
from vitbench.features.upkeep.doctor import examine
from vitbench.features.upkeep.records import Health
from vitbench.features.upkeep.report import print_diagnoses
from vitbench.records.gate import Exit


def command(flags: argparse.Namespace) -> Exit:
    diagnoses = list(examine(flags.timeout))
    print_diagnoses(open_console(), diagnoses)
    return Exit.USAGE if any(diagnosis.health is Health.MISSING for diagnosis in diagnoses) else Exit.OK
