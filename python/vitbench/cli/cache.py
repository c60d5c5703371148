"""`vitbench cache`."""

import argparse

from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.presenting.console import open_console
from vitbench.features.upkeep.cache import list_artifacts, list_cache
from vitbench.features.upkeep.report import print_artifacts, print_cache
from vitbench.records.gate import Exit
from vitbench.system import files


def command(flags: argparse.Namespace) -> Exit:
    print_artifacts(open_console(), list_artifacts(ArtifactStore(flags.artifacts)), flags.artifacts)
    print_cache(open_console(), list_cache(prune=flags.prune), files.cache_folder())
    return Exit.OK
