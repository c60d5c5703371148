"""`vitbench ship`."""

import argparse

from vitbench.cli.options import measure_options, progress_display
from vitbench.cli.outputs import Outputs
from vitbench.commands.ship import ShipRequest, ship
from vitbench.exporting.store import ArtifactStore
from vitbench.records.gate import Exit
from vitbench.reporting.console import open_console, plain


def command(flags: argparse.Namespace) -> Exit:
    outputs = Outputs.of(flags, measures=False)
    request = ShipRequest(ArtifactStore(flags.artifacts), flags.text, flags.to, outputs.gate, flags.timeout)
    with progress_display() as progress:
        result, told = ship(request, measure_options(flags), progress)
    code = outputs.deliver(result)
    for line in told:
        open_console().print(plain(line))
    return code
