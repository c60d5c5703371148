"""`vitbench history`."""

import argparse

from vitbench.cli.options import margin_of
from vitbench.cli.outputs import Outputs
from vitbench.features.compare.nightly.history_command import follow_history
from vitbench.records.gate import Exit


def command(flags: argparse.Namespace) -> Exit:
    outputs = Outputs.of(flags, [], measures=False)
    return outputs.deliver(follow_history(flags.folder, margin_of(flags)))
