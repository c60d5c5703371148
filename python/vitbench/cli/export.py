"""`vitbench export`."""

import argparse
import sys

from vitbench.cli.options import progress_display, request_of
from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.pipeline.export import export
from vitbench.core.planning.cases import plan_cases
from vitbench.core.presenting.console import open_console
from vitbench.records.export import export_exit
from vitbench.records.gate import Exit
from vitbench.reports import terminal
from vitbench.system import machine
from vitbench.system.toolchain import open_toolchain


def command(flags: argparse.Namespace) -> Exit:
    request, store = request_of(flags, flags.models), ArtifactStore(flags.artifacts)
    with progress_display() as progress, open_toolchain(sys.executable, flags.timeout) as toolchain:
        # Compiles wait on each other for the headers that they share, and the spare job fills that time.
        context = ExportContext(toolchain, store, progress, flags.jobs or machine.default_jobs(spare=1), flags.force)
        exports = export(context, plan_cases(request, toolchain.resolve))
    terminal.print_exports(open_console(), exports, store.shown)
    return export_exit(exports, strict=flags.strict)
