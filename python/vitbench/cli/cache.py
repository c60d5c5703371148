"""`vitbench cache`."""

import argparse

from vitbench.core.presenting.console import open_console
from vitbench.features.upkeep.cache import list_cache
from vitbench.features.upkeep.report import print_cache
from vitbench.records.gate import Exit
from vitbench.system import files


def command(flags: argparse.Namespace) -> Exit:
    print_cache(open_console(), list_cache(prune=flags.prune), files.cache_folder())
    return Exit.OK
