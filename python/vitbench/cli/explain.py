"""`vitbench explain`."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from vitbench.cli.options import progress_display, request_of
from vitbench.flows.explain import Subject, explain
from vitbench.flows.explain_file import explain_file
from vitbench.flows.measure import MeasureOptions
from vitbench.flows.progress import Progress
from vitbench.flows.repro import write_repro
from vitbench.flows.run import select
from vitbench.flows.workshop import Workshop
from vitbench.host import files, foreign, results
from vitbench.host.selection import Selection
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import open_toolchain
from vitbench.records.errors import UsageError
from vitbench.records.explanation import Explanation
from vitbench.records.gate import Exit, Gate
from vitbench.report import repro, terminal
from vitbench.report.console import open_console, plain

_Explained = tuple[Workshop, Explanation, Subject | None]


def command(flags: argparse.Namespace) -> Exit:
    options = MeasureOptions(parity_only=flags.parity_only, threads=flags.threads, cuda_graphs=flags.cuda_graphs)
    for file in filter(None, [flags.json, flags.repro, flags.trace]):
        results.require_writable(file)
    explained = _case if flags.model is None else _file
    with progress_display() as progress, explained(flags, options, progress) as (shop, explanation, subject):
        of_script = flags.repro and write_repro(shop, subject, explanation, flags.repro, repro.render)
    terminal.print_explanation(console := open_console(), explanation)
    if flags.json is not None:
        files.write_record(flags.json, explanation)
    if of_script:
        console.print(plain(of_script))
    return Gate().of_case(explanation.case)


@contextlib.contextmanager
def _case(flags: argparse.Namespace, options: MeasureOptions, progress: Progress) -> Iterator[_Explained]:
    if flags.suite is not None or request_of(flags, []).flags != Selection():
        raise UsageError("Those flags describe a file's model. Give --model too, or leave them out to explain a case.")
    store = ArtifactStore(flags.artifacts)
    with contextlib.ExitStack() as stack:
        try:
            plan = stack.enter_context(store.reading())
            selected = select(store, plan, text=flags.text)
        except UsageError:
            if Path(flags.text).is_file():
                raise UsageError(f"{flags.text} is a file. Give --model: what it was exported from.") from None
            raise
        toolchain = stack.enter_context(open_toolchain(sys.executable, flags.timeout, store.workdir(plan)))
        shop = Workshop(toolchain, store, progress, jobs=1)
        yield shop, *explain(shop, selected, flags.text, options, flags.trace)


@contextlib.contextmanager
def _file(flags: argparse.Namespace, options: MeasureOptions, progress: Progress) -> Iterator[_Explained]:
    file, request = foreign.recognise(flags.text), request_of(flags, [flags.model])
    if any(
        output.resolve() == Path(file.path).resolve() for output in filter(None, [flags.json, flags.repro, flags.trace])
    ):
        raise UsageError(f"{file.path} is the file to explain, and would be overwritten. Write to another.")
    if any(target.format is not file.format for target in request.flags.format or ()):
        raise UsageError(f"{file.path} is {file.format}. Leave out --format: a file's content says what it is.")
    with open_toolchain(sys.executable, flags.timeout) as toolchain:
        shop = Workshop(toolchain, ArtifactStore(toolchain.workers.scratch() / "references"), progress, jobs=1)
        yield shop, *explain_file(shop, file, request, options, flags.trace)
