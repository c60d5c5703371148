"""`vitbench report`."""

import argparse

from vitbench.cli.outputs import Outputs
from vitbench.records.gate import Exit
from vitbench.trends.merge import merge, shown


def command(flags: argparse.Namespace) -> Exit:
    outputs = Outputs.of(flags, flags.files, measures=False)
    merged = merge(flags.files)
    return outputs.deliver(shown(merged), to_store=merged)
