"""`vitbench cache`."""

import argparse

from vitbench.commands.cache import list_cache
from vitbench.records.gate import Exit
from vitbench.reporting.cache import print_cache
from vitbench.reporting.console import open_console
from vitbench.system import files


def command(flags: argparse.Namespace) -> Exit:
    print_cache(open_console(), list_cache(prune=flags.prune), files.cache_folder())
    return Exit.OK
