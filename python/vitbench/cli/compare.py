"""`vitbench compare`."""

import argparse

from vitbench.cli.options import margin_of
from vitbench.cli.outputs import Outputs
from vitbench.records.case import DEFAULT_MARGIN_PERCENT
from vitbench.records.gate import Exit
from vitbench.trends import results
from vitbench.trends.comparison import compare


def command(flags: argparse.Namespace) -> Exit:
    outputs, margin = Outputs.of(flags, [flags.old, flags.new], measures=False), margin_of(flags)
    old, new = results.read(flags.old), results.read(flags.new)
    return outputs.deliver(compare(old, new, DEFAULT_MARGIN_PERCENT if margin is None else margin))
