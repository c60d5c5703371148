"""`vitbench report`."""

import argparse

from vitbench.cli.outputs import Outputs
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit
from vitbench.trends.merge import merge, shown


def command(flags: argparse.Namespace) -> Exit:
    outputs = Outputs.of(flags, flags.files, measures=False)
    if flags.margin is not None:
        raise UsageError(
            "A stored verdict keeps its margin, for a new one would need new rounds. Give --margin to `vitbench run`."
        )
    merged = merge(flags.files)
    return outputs.deliver(shown(merged), to_store=merged)
