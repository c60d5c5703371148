"""`vitbench ship`."""

import argparse
from dataclasses import replace

from vitbench.cli import read_files
from vitbench.cli.options import measure_options, progress_display
from vitbench.cli.outputs import Outputs
from vitbench.cli.overwriting import refuse_inputs
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.planning.selection import parse_selection
from vitbench.core.presenting.console import open_console, plain
from vitbench.features.ship import destination
from vitbench.features.ship.command import ShipRequest, ship
from vitbench.records.gate import Exit


def command(flags: argparse.Namespace) -> Exit:
    store = ArtifactStore(flags.artifacts)
    inputs = list(read_files.of_store(store))
    outputs = Outputs.of(flags, inputs, measures=False)
    refuse_inputs(destination.shipped_files(flags.to), inputs)
    request = ShipRequest(
        store,
        flags.text,
        flags.to,
        outputs.gate,
        flags.timeout,
        with_inputs=flags.with_inputs,
        reports=tuple(outputs.named),
        labels=parse_selection({"labels": flags.labels}).labels,
        for_triton=flags.triton,
    )
    with progress_display() as progress:
        shipped = ship(request, measure_options(flags), progress)
    code = replace(outputs, gate=shipped.gate).deliver(shipped.result)
    for line in shipped.told:
        open_console().print(plain(line))
    return code
