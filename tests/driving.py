"""Runs vitbench as its users do."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

import warm_host
import warm_start

MODELS = Path(__file__).parent / "models"
SAMPLES = Path(__file__).parent / "samples"


@dataclass
class Ran:
    code: int
    out: str
    err: str
    result: dict | None

    def case(self, *parts):
        """The one case whose id holds all the parts."""
        (found,) = (case for case in self.result["cases"] if all(part in case["id"] for part in parts))
        return found


def message(case, kind):
    return "\n".join(finding["message"] for finding in case["findings"] if finding["kind"] == kind)


def kinds(case):
    return {finding["kind"] for finding in case["findings"]}


class Project:
    """A folder with the test models in it."""

    def __init__(self, folder):
        self.folder, self.scratch = folder, folder / "scratch"
        shutil.copytree(MODELS, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))

    def __call__(self, *arguments, **environment):
        """`--json out.json` is read into `result`."""
        (self.folder / "out.json").unlink(missing_ok=True)
        run = warm_host.run if warm_start.FOLDER in os.environ else _run_cold
        done = run([*map(str, arguments)], self.folder, {**os.environ, **environment})
        assert "Traceback" not in done.stderr, done.stderr
        written = self.folder / "out.json"
        return Ran(
            done.returncode, done.stdout, done.stderr, json.loads(written.read_text()) if written.exists() else None
        )

    def start(self, *arguments, **environment):
        """In the background, with its temporary files in `scratch`."""
        self.scratch.mkdir(exist_ok=True)
        return subprocess.Popen(
            [sys.executable, "-m", "vitbench", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "TMPDIR": str(self.scratch), **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background job ignores it.
        )

    def export_suite(self, text, *flags):
        (self.folder / "suite.toml").write_text(text)
        return self("export", "--suite", "suite.toml", "--device", "cpu", *flags)

    def check_parity(self, *flags):
        return self("run", "--parity-only", "--json", "out.json", *flags)

    def python(self, *arguments):
        # pytest-benchmark turns itself off in whatever looks like a worker of xdist.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        return subprocess.run(
            [sys.executable, *arguments], cwd=self.folder, env=environment, capture_output=True, text=True
        )


def _run_cold(arguments, folder, environment):
    command = [sys.executable, "-m", "vitbench", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def wait_for(condition, host):
    """What the condition returns, once that is anything."""
    while not (found := condition()):
        assert host.poll() is None, host.communicate()[0]
        time.sleep(0.02)
    return found


def end(host, ending):
    """Returns the processes of its family that outlive it."""
    family = psutil.Process(host.pid).children(recursive=True)
    host.send_signal(ending)
    assert "Traceback" not in (said := host.communicate()[0]), said
    deadline = time.monotonic() + 60
    while (family := [process for process in family if _is_alive(process)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    return family


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def table(spec, **keys):
    """One model of a suite."""
    lines = "".join(
        f"{key} = {json.dumps(value) if not isinstance(value, dict) else _inline(value)}\n"
        for key, value in keys.items()
    )
    return f'[[models]]\nmodel = "{spec}"\n{lines}'


def _inline(values):
    return "{ " + ", ".join(f'"{key}" = {json.dumps(value)}' for key, value in values.items()) + " }"
