"""The Python API. `vitbench` exports its public names."""

import dataclasses
import inspect
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console

from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline.export import export
from vitbench.core.pipeline.pipeline import Pipeline
from vitbench.core.planning.cases import Request, plan_cases
from vitbench.core.planning.selection import Selection, parse_selection
from vitbench.core.planning.specs import parse_held_against, parse_model
from vitbench.core.results.files import require_writable, write_new
from vitbench.features.check.command import check as check_files
from vitbench.features.compare.nightly.baseline import StoredNights
from vitbench.features.compare.nightly.step import baseline_step
from vitbench.formats.recognition import recognise
from vitbench.records.case import PATIENCE_SECONDS
from vitbench.records.errors import UsageError
from vitbench.records.gate import Gate, parse_gate
from vitbench.records.result import Command, Result
from vitbench.reports import terminal
from vitbench.system import machine
from vitbench.system.progress import Silent
from vitbench.system.toolchain import interpreter, open_toolchain

_Path = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Outcome:
    exit_code: int
    """The exit code that the command would have returned."""
    result: dict[str, Any]
    """The result file's content."""
    text: str
    """The text that the command would have printed."""

    def case(self, text: str) -> dict[str, Any]:
        """Returns the one case that has this format, or else the one whose id contains this text."""
        cases = self.result["cases"]
        matches = [case for case in cases if case["format"] == text] or [case for case in cases if text in case["id"]]
        if len(matches) != 1:
            raise LookupError(f"{text!r} picks {len(matches)} of {', '.join(case['id'] for case in cases)}")
        return dict(matches[0])


def measure(
    model: str | Callable[..., Any],
    *,
    artifacts: str | os.PathLike[str] | None = None,
    parity_only: bool = False,
    rounds: int = 3,
    patience: float = PATIENCE_SECONDS,
    threads: int = 1,
    cuda_graphs: bool = False,
    callers: int | None = None,
    soak: float | None = None,
    fail_on: str | Sequence[str] = (),
    timeout: float = 900,
    **selection: Any,
) -> Outcome:
    """Exports a model, and checks and times the files.

    `model` is a spec, or a factory at the top level of a file. `selection` takes a suite's keys, and `format` also
    an exporter's function. Artifacts are kept and reused only where `artifacts` names a folder.
    Raises `UsageError` where the command would exit 2 at once.
    """
    request = Request((parse_model(_spec_of(model)),), None, _selection(selection))
    gate, options = (
        _gate(fail_on),
        MeasureOptions(
            parity_only,
            rounds,
            threads,
            cuda_graphs=cuda_graphs,
            callers=callers,
            soak_seconds=soak,
            patience_seconds=patience,
        ),
    )
    with open_toolchain(sys.executable, timeout) as toolchain:
        store = ArtifactStore(toolchain.workers.scratch() / "artifacts" if artifacts is None else Path(artifacts))
        context = ExportContext(toolchain, store, Silent(), machine.default_jobs(spare=1))
        cases = [exported.case for exported in export(context, plan_cases(request, toolchain.resolve))]
        pipeline = Pipeline(toolchain, options, context.progress)
        with store.reading():
            result = pipeline.judge(pipeline.prepare_exported(store, cases), Command.RUN).result
    return _outcome(result, gate)


def check(
    files: _Path | Sequence[_Path],
    *,
    model: _Path | Callable[..., Any] | None = None,
    pairs: _Path | None = None,
    baseline: _Path | None = None,
    accept: bool = False,
    results: _Path | None = None,
    python: _Path | None = None,
    parity_only: bool = False,
    rounds: int = 3,
    patience: float = PATIENCE_SECONDS,
    threads: int = 1,
    cuda_graphs: bool = False,
    callers: int | None = None,
    soak: float | None = None,
    fail_on: str | Sequence[str] = (),
    timeout: float = 900,
    **selection: Any,
) -> Outcome:
    """Checks and times files that vitbench did not make, as `vitbench check` does.

    They are held against `model`, which is as in `measure` or an older file, or else against `pairs`. The result is
    stored only where `results` names a folder, and with `accept` in `baseline`.
    """
    paths = [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    if not paths:
        raise UsageError("There is no file to check. Name at least one.")
    against = parse_held_against(
        None if model is None else _spec_of(model), None if pairs is None else os.fspath(pairs)
    )
    request, gate = Request((against,), None, _selection(selection)), _gate(fail_on)
    recognised = [recognise(path, request.runtime) for path in dict.fromkeys(paths)]
    options = MeasureOptions(
        parity_only, rounds, threads, None, cuda_graphs, callers=callers, soak_seconds=soak, patience_seconds=patience
    )
    if accept and baseline is None:
        raise UsageError("accept needs baseline, the folder in which this run becomes the baseline.")
    baseline_check = None if baseline is None else baseline_step(StoredNights.read(Path(baseline), accept=accept))
    folders = {Path(folder).resolve() for folder in (results, baseline if accept else None) if folder is not None}
    for folder in folders:
        require_writable(folder, folder=True)
    with open_toolchain(sys.executable if python is None else interpreter(os.fspath(python)), timeout) as toolchain:
        result = check_files(Pipeline(toolchain, options, Silent()), recognised, request, baseline_check)
    for folder in folders:
        write_new(folder, result)
    return _outcome(result, gate)


def _gate(fail_on: str | Sequence[str]) -> Gate:
    return parse_gate([fail_on] if isinstance(fail_on, str) else fail_on)


def _selection(selection: dict[str, Any]) -> Selection:
    """Converts the API's keyword arguments, which may be tuples or functions, into a `Selection`."""
    settings = {
        key: list(value) if isinstance(value, tuple) and key != "size" else value for key, value in selection.items()
    }
    if isinstance(size := settings.get("size"), tuple):
        settings["size"] = "x".join(map(str, size))
    for key in (key for key in ("metric", "runtime") if settings.get(key) is not None):
        settings[key] = _file_spec_of(selection[key])
    if (formats := settings.get("format")) is not None:
        settings["format"] = [_spec_of(target) for target in (formats if isinstance(formats, list) else [formats])]
    return parse_selection(settings)


def _outcome(result: Result, gate: Gate) -> Outcome:
    terminal.print_result(Console(file=(text := io.StringIO()), soft_wrap=True, color_system=None), result, gate)
    return Outcome(int(gate.of_result(result)), msgspec.json.decode(msgspec.json.encode(result)), text.getvalue())


def _file_spec_of(function: _Path | Callable[..., Any]) -> str:
    """Returns `FILE.py:NAME` for a function. A string or a path is returned as a string."""
    spec = _spec_of(function)
    return (
        spec
        if isinstance(function, str | os.PathLike)
        else f"{os.path.relpath(inspect.getfile(function))}:{function.__name__}"
    )


def _spec_of(model: _Path | Callable[..., Any]) -> str:
    """Returns the spec, `module:name` or `FILE.py:name`, by which another process can import a factory."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if not (inspect.isfunction(model) or inspect.isclass(model)) or not model.__qualname__.isidentifier():
        raise UsageError(
            "A model is built anew in other processes, and exported there. "
            "Give a spec, or a function at the top level of a file."
        )
    if "." in model.__module__ and sys.modules[model.__module__].__package__ in sys.modules:
        return f"{model.__module__}:{model.__name__}"
    return f"{os.path.relpath(inspect.getfile(model))}:{model.__name__}"
