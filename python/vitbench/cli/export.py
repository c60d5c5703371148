"""`vitbench export`."""

import argparse
import sys

from vitbench.cli.options import progress_display, request_of
from vitbench.flows.export import export
from vitbench.flows.workshop import Workshop
from vitbench.host import machine
from vitbench.host.planning import plan_cases
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import open_toolchain
from vitbench.records.export import export_exit
from vitbench.records.gate import Exit
from vitbench.report import terminal
from vitbench.report.console import open_console


def command(flags: argparse.Namespace) -> Exit:
    request, store = request_of(flags, flags.models), ArtifactStore(flags.artifacts)
    with progress_display() as progress, open_toolchain(sys.executable, flags.timeout) as toolchain:
        # Compiles wait on each other for the headers that they share, and the spare job fills that time.
        shop = Workshop(toolchain, store, progress, flags.jobs or machine.default_jobs(spare=1), flags.force)
        exports = export(shop, plan_cases(request, toolchain.resolve))
    terminal.print_exports(open_console(), exports, store.shown)
    return export_exit(exports, strict=flags.strict)
