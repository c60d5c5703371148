"""The OUTPUT flags: where a result goes, and what fails it."""

import argparse
import contextlib
import importlib
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from vitbench.cli import read_files
from vitbench.cli.overwriting import refuse_to_overwrite
from vitbench.core.presenting.console import open_console, plain
from vitbench.core.results import files as results
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit, Gate, parse_gate
from vitbench.records.result import Result
from vitbench.reports import terminal
from vitbench.system import files

# Each is a flag, and a module of `vitbench.reports` with a function `render(result, gate)`.
REPORTS = {"markdown": "markdown", "junit": "junit", "benchmark_json": "pytest_benchmark", "html": "html"}


@dataclass(frozen=True)
class Outputs:
    gate: Gate
    json: Path | None
    results: Path | None
    reports: dict[str, Path]
    accepted_into: Path | None = None

    @classmethod
    def of(cls, flags: argparse.Namespace, inputs: Iterable[Path], *, measures: bool = True) -> "Outputs":
        """Refuses at once what would fail after the measuring, or would overwrite one of the `inputs`.

        Only what measures keeps its result unasked.
        """
        folder = None if flags.json else flags.results or (Path("results") if measures else None)
        reports = {module: file for flag, module in REPORTS.items() if (file := getattr(flags, flag))}
        named = [file for file in [flags.json, *reports.values()] if file]
        for file in named:
            results.require_writable(file)
        nights = getattr(flags, "baseline", None) or getattr(flags, "folder", None)
        refuse_to_overwrite(named, chain(inputs, read_files.of_nights(nights, named)))
        if folder is not None:
            results.require_writable(folder, folder=True)
        accepts_a_night = hasattr(flags, "baseline") and flags.accept
        baseline = flags.baseline if accepts_a_night else None
        if baseline is not None:
            results.require_writable(baseline, folder=True)
        elif accepts_a_night:
            raise UsageError("--accept needs --baseline DIR, the folder whose baseline tonight becomes.")
        return cls(parse_gate(flags.fail_on or []), flags.json, folder, reports, baseline)

    @property
    def named(self) -> list[Path]:
        """The files that flags name."""
        return [file for file in [self.json, *self.reports.values()] if file]

    def deliver(self, result: Result, to_store: Result | None = None) -> Exit:
        """`to_store` takes its place in the JSON."""
        console = open_console()
        try:
            stored = self._store(to_store or result)
            for module, file in self.reports.items():
                text = importlib.import_module(f"vitbench.reports.{module}").render(result, self.gate)
                with contextlib.suppress(BrokenPipeError):  # As /dev/stdout, whose reader has seen enough.
                    files.write_whole(file, text.encode(errors="replace"))
        finally:
            terminal.print_result(console, result, self.gate)
        if written := [str(file) for file in [*stored, *self.reports.values()]]:
            console.print(plain(f"Wrote {', '.join(written)}."))
        return self.gate.of_result(result)

    def _store(self, result: Result) -> list[Path]:
        try:
            stored = [] if self.results is None else [results.write_new(self.results, result)]
            # A --json file does not do as the accepted night, wherever it lies: a later run may write over it.
            baseline = self.accepted_into if result.accepted else None
            if baseline and not any(results.is_read_from(baseline.resolve(), file.resolve()) for file in stored):
                stored.append(results.write_new(baseline, result))
            if self.json is not None:
                results.write(self.json, result)
                stored.insert(0, self.json)
        except OSError as error:
            spare = results.write_new(Path(tempfile.mkdtemp(prefix="vitbench-result-")), result)
            raise UsageError(
                f"The result could not be stored: {error.strerror or error}. It is in {spare}: move it from there."
            ) from None
        return stored
