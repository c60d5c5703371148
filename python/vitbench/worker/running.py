"""Runs one job in this process, and sends its answer or its error to the host."""

import dataclasses
import importlib
import json
import os
import pickle
from pathlib import Path

from vitbench.records.errors import Cause, ExporterError, UnavailableError, UsageError
from vitbench.records.job import ANSWERS_FD, PROGRESS
from vitbench.worker.gpu_condition import gpu_condition
from vitbench.worker.tracebacks import frames_of


def run(job_file: Path) -> None:
    job = pickle.loads(job_file.read_bytes())
    try:
        answer = importlib.import_module(job.module).run(job)
    except UsageError as error:
        _write(event="raised", cause=Cause.USAGE, message=str(error))
    except UnavailableError as error:
        _write(event="raised", cause=Cause.UNAVAILABLE, message=str(error))
    except ExporterError as error:
        _write_raised(error.__cause__ or error, job.runs_on, exporters_line=str(error))
    except BaseException as error:  # A model may call sys.exit.
        _write_raised(error, job.runs_on)
    else:
        if answer is not None:
            _write(event="done", answer=dataclasses.asdict(answer))


def report_progress(done: int, steps: int) -> None:
    _write(event=PROGRESS, done=done, steps=steps)


def renew_deadline() -> None:
    """Restarts the host's timeout, since a large model's probes may together take longer than it allows."""
    report_progress(0, 0)


def _write_raised(error: BaseException, device: str, **more: object) -> None:
    message = f"{type(error).__name__}: {error}"
    _write(event="raised", message=message, trace=frames_of(error), gpu=gpu_condition(device), **more)


def _write(**line: object) -> None:
    with os.fdopen(ANSWERS_FD, "w", closefd=False) as answers:
        print(json.dumps(line), file=answers)
