"""`vitbench compare`."""

import argparse

from vitbench.cli.options import margin_of
from vitbench.cli.outputs import Outputs
from vitbench.core.results import files as results
from vitbench.features.compare.two_results import compare
from vitbench.records.gate import Exit
from vitbench.records.limits import DEFAULT_MARGIN_PERCENT


def command(flags: argparse.Namespace) -> Exit:
    outputs, margin = Outputs.of(flags, [flags.old, flags.new], measures=False), margin_of(flags)
    old, new = results.read(flags.old), results.read(flags.new)
    return outputs.deliver(compare(old, new, DEFAULT_MARGIN_PERCENT if margin is None else margin))
