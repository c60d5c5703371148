"""`vitbench explain`."""

import argparse
import sys

from vitbench.cli.options import progress_display
from vitbench.flows.explain import explain
from vitbench.flows.measure import MeasureOptions
from vitbench.flows.repro import repro_of
from vitbench.flows.run import select
from vitbench.flows.workshop import Workshop
from vitbench.host import files, results
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import open_toolchain
from vitbench.records.gate import Exit, Gate
from vitbench.records.words import Verdict
from vitbench.report import repro, terminal
from vitbench.report.console import open_console, plain


def command(flags: argparse.Namespace) -> Exit:
    store, console = ArtifactStore(flags.artifacts), open_console()
    options = MeasureOptions(threads=flags.threads, cuda_graphs=flags.cuda_graphs)
    for file in filter(None, [flags.json, flags.repro, flags.trace]):
        results.require_writable(file)
    with (
        store.reading() as plan,
        progress_display() as progress,
        open_toolchain(sys.executable, flags.timeout, store.workdir(plan)) as toolchain,
    ):
        shop = Workshop(toolchain, store, progress, jobs=1)
        explanation, evidence = explain(shop, select(store, plan, text=flags.text), flags.text, options, flags.trace)
    terminal.print_explanation(console, explanation)
    if flags.json is not None:
        files.write_record(flags.json, explanation)
    if (
        flags.repro is not None
        and explanation.case.verdict in (Verdict.BROKEN, Verdict.SLOW, Verdict.OK)
        and evidence.export
    ):
        files.write_whole(flags.repro, repro.render(repro_of(shop, evidence, explanation)).encode())
        console.print(plain(f"`python {flags.repro}` repeats the export and the check without vitbench."))
    elif flags.repro is not None:
        console.print(plain("No script was written, for there is no export to repeat."))
    return Gate().of_case(explanation.case)
