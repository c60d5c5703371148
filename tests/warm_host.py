"""Runs a command in a fork of a process that has imported the host, which takes longer than many commands do."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import warm_start

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["scipy.stats", *(f"vitbench.cli.{name}" for name in ("check", "export", "run", "ship"))])
_READ_AT_THE_START = ("PYTHON", "LD_", "LC_", "LANG")


def _of_the_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_THE_START)}


_USUAL = _of_the_start(os.environ)


def run(arguments, folder, environment):
    """As `subprocess.run` would run `warm_start.py`, which it does where a fork would differ."""
    if _of_the_start(environment) != _USUAL:
        command = [sys.executable, warm_start.__file__, *arguments]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("out", "err")]
        process = _FORKS.Process(target=_become, args=(arguments, folder, environment, outputs))
        process.start()
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(each.read_text() for each in outputs))


def _become(arguments, folder, environment, outputs):
    for descriptor, file in enumerate(outputs, start=1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    # The jobs inherit this path, and must not find the tests' own models on it.
    tests = Path(__file__).parent
    sys.path[:] = [
        str(tests),
        *(each for each in sys.path if not Path(each).is_relative_to(tests) and each not in (str(tests.parent), "")),
    ]
    sys.argv[1:] = arguments
    sys.exit(warm_start.vitbench())
