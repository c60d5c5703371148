"""The OUTPUT flags: where a result goes, and what fails it."""

import argparse
import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit, Gate, parse_gate
from vitbench.records.result import Result
from vitbench.reporting import terminal
from vitbench.reporting.console import open_console, plain
from vitbench.system import files
from vitbench.trends import results

# Each is a flag, and a module of `vitbench.reporting` with a function `render(result, gate)`.
REPORTS = {"markdown": "markdown", "junit": "junit", "benchmark_json": "pytest_benchmark", "html": "html"}


@dataclass(frozen=True)
class Outputs:
    gate: Gate
    json: Path | None
    results: Path | None
    reports: dict[str, Path]

    @classmethod
    def of(cls, flags: argparse.Namespace, *, measures: bool = True) -> "Outputs":
        """Refuses at once what would fail after the measuring. Only what measures keeps its result unasked."""
        folder = None if flags.json else flags.results or (Path("results") if measures else None)
        reports = {module: file for flag, module in REPORTS.items() if (file := getattr(flags, flag))}
        named = [file for file in [flags.json, *reports.values()] if file]
        for index, file in enumerate(named):
            results.require_writable(file)
            if file.resolve() in [other.resolve() for other in named[:index]] and not file.is_symlink():
                raise UsageError(f"{file} is named for two outputs. Give each its own.")
        if folder is not None:
            results.require_writable(folder, folder=True)
        return cls(parse_gate(flags.fail_on or []), flags.json, folder, reports)

    def refuse_to_overwrite(self, inputs: Iterable[Path]) -> None:
        written = {file.resolve() for file in [self.json, *self.reports.values()] if file}
        if clash := next((file for file in inputs if file.resolve() in written), None):
            raise UsageError(f"{clash} is an input, and would be overwritten. Name another file.")

    def deliver(self, result: Result) -> Exit:
        console, stored = open_console(), self.json
        try:
            if self.json is not None:
                results.write(self.json, result)
            elif self.results is not None:
                stored = results.write_new(self.results, result)
            for module, file in self.reports.items():
                text = importlib.import_module(f"vitbench.reporting.{module}").render(result, self.gate)
                files.write_whole(file, text.encode(errors="replace"))
        finally:
            terminal.print_result(console, result, self.gate)
        if written := [str(file) for file in [stored, *self.reports.values()] if file]:
            console.print(plain(f"Wrote {', '.join(written)}."))
        return self.gate.of_result(result)
