"""`vitbench report`."""

import argparse

from vitbench.cli.outputs import Outputs
from vitbench.features.sweep.merge import merge, shown
from vitbench.records.gate import Exit


def command(flags: argparse.Namespace) -> Exit:
    outputs = Outputs.of(flags, flags.files, measures=False)
    merged = merge(flags.files)
    return outputs.deliver(shown(merged), to_store=merged)
