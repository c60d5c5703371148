"""Calls a user's exporter, in a process and with a model of its own."""

import contextlib
import importlib
import inspect
import linecache
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

import torch

from vitbench.core.artifacts.worker.export import exportable
from vitbench.formats import FORMATS, worker_of
from vitbench.models import from_factory, parts
from vitbench.records.errors import ExporterError, UsageError, suggestion
from vitbench.records.job import ExporterAnswer, ExporterJob
from vitbench.records.target import Exporter
from vitbench.worker.dependencies import Dependencies, library_folders, portable


def run(job: ExporterJob) -> ExporterAnswer:
    """Calls the user's exporter. Gradients stay on, as they are when the user's own script calls it."""
    torch.set_num_threads(job.threads)
    exporter, folder, reference = job.exporter, Path(job.folder), job.model.reference
    model = exportable(job.model)
    module = parts.with_all_outputs(model.module) if reference.model.outputs else model.module
    if job.runs_on != "cpu":  # A compile must find CUDA's headers, and have the GPU to itself while it times kernels.
        compiler = next(format for format in FORMATS.values() if format.compiles and format.has_file)
        worker_of(compiler.name).prepare(job.compiler_cache, job.runs_on)
    from_factory.make_importable(reference.model)
    dependencies = Dependencies(job.folder)
    try:
        with _keeping_the_working_folder():
            function, start = _import_exporter(exporter), time.perf_counter()
            returned = function(module, tuple(model.example), folder)
    except BaseException as error:  # A script may call sys.exit.
        raise _wrap_error(error, exporter) from error
    seconds = time.perf_counter() - start
    try:
        file = _saved_file(returned, folder, exporter.name)
    except (TypeError, FileNotFoundError) as error:
        raise ExporterError(_definition(function)) from error
    read = dependencies.files(None if exporter.in_file else _package(exporter))
    user_files = tuple(path for path in read if not Path(path).absolute().is_relative_to(job.compiler_cache))
    return ExporterAnswer(file, seconds, user_files)


@contextlib.contextmanager
def _keeping_the_working_folder() -> Iterator[None]:
    """Restores the working directory afterwards, because the paths in the answer are relative to it."""
    workdir = os.getcwd()
    try:
        yield
    finally:
        os.chdir(workdir)


def _import_exporter(exporter: Exporter) -> Callable[..., Any]:
    if exporter.in_file:
        sys.path.insert(0, str(Path(exporter.location).absolute().parent))
    module = (from_factory.import_file if exporter.in_file else importlib.import_module)(exporter.location)
    function: Callable[..., Any] | None = getattr(module, exporter.name, None)
    if not callable(function):
        hint = suggestion(exporter.name, (name for name, value in vars(module).items() if inspect.isfunction(value)))
        raise UsageError(f"{exporter.location} has no function {exporter.name!r}.{hint}")
    try:
        inspect.signature(function).bind("model", "example", "folder")
    except TypeError as error:
        raise UsageError(
            f"An exporter takes (model, example, folder), and {exporter.name}() does not: {error}."
        ) from None
    return function


def _saved_file(returned: object, folder: Path, name: str) -> str:
    if not isinstance(returned, str | os.PathLike):
        what = "None" if returned is None else f"a {type(returned).__name__}"
        raise TypeError(f"{name}() returned {what}. It must return the path of the file that it saved in `folder`")
    file = (folder / returned).resolve()
    if not file.is_relative_to(folder.resolve()):
        raise FileNotFoundError(f"{name}() returned {returned}, which lies outside `folder`. It must save it there")
    if not file.is_file():
        raise FileNotFoundError(f"{name}() returned {file.name}, and `folder` holds no such file")
    return str(file.relative_to(folder.resolve()))


def _wrap_error(error: BaseException, exporter: Exporter) -> Exception:
    """Wraps an exporter's error. A missing package or a syntax error is a usage error, not a failed export."""
    if isinstance(error, UsageError):
        return UsageError(str(error))
    line = _failing_line(error, exporter)
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        return UsageError(f"{portable(error.filename)}, line {error.lineno}: {error.msg}. Mend the file.")
    if isinstance(error, ModuleNotFoundError) and error.name and (not line or "." not in error.name):
        return UsageError(f"{error}{f', at {line}' if line else ''}. Install it, or run from the folder that holds it.")
    return ExporterError(line)


def _failing_line(error: BaseException, exporter: Exporter) -> str:
    """Returns the line of the user's code that raised, or that called the library that raised."""

    def is_user_code(frame: traceback.FrameSummary) -> bool:
        package = [] if exporter.in_file else [_package(exporter), f"{_package(exporter)}.py"]
        is_installed = frame.filename.startswith((*library_folders(), "<"))
        return not is_installed or any(name in Path(frame.filename).parts for name in package)

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<frozen")]
    user_frames = list(takewhile(is_user_code, dropwhile(lambda frame: not is_user_code(frame), frames)))
    return _describe_line(user_frames[-1].filename, user_frames[-1].lineno or 0) if user_frames else ""


def _definition(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return _describe_line(code.co_filename, code.co_firstlineno) if code else ""


def _describe_line(file: str, number: int) -> str:
    return f"{portable(file).rpartition('site-packages/')[2]}:{number}: {linecache.getline(file, number).strip()}"


def _package(exporter: Exporter) -> str:
    return exporter.location.partition(".")[0]
