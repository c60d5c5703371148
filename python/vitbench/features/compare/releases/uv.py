"""Runs uv."""

import contextlib
import functools
import os
import time
from collections.abc import Sequence

from vitbench.features.compare.releases.uv_settings import UvSettings
from vitbench.system.workers import Workers

_TIMEOUT_SECONDS = 3600
_SHOWN_CHARS = 400


class UvError(Exception):
    """uv failed. The message holds the start and the end of its output."""


class NoSolutionError(UvError):
    """The indexes answered, and do not hold what was asked for."""


class Uv:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    @functools.cached_property
    def settings(self) -> UvSettings:
        return UvSettings.of_user(self._workers.workdir)

    def __call__(self, arguments: Sequence[str], settings: UvSettings) -> None:
        import uv

        (file := self._workers.scratch() / "uv.toml").write_text(settings.toml(), encoding="utf-8")
        environment = {**settings.variables, "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
        unset = [f"-u{name}" for name in os.environ if name.startswith("UV_") and name not in environment]
        program = ["/usr/bin/env", *unset, uv.find_uv_bin(), "--config-file", str(file), *arguments]
        with contextlib.closing(self._workers.start_program(program, environment=environment)) as process:
            try:
                code = process.wait(time.monotonic() + _TIMEOUT_SECONDS) if process.pid else -1
            except TimeoutError:
                raise UvError("uv gave no answer within an hour.") from None
            if code == 0:
                return
            output = " ".join(process.output().split())
        kind = NoSolutionError if "No solution found" in output or "are unsatisfiable" in output else UvError
        raise kind(output if len(output) <= 2 * _SHOWN_CHARS else f"{output[:_SHOWN_CHARS]} … {output[-_SHOWN_CHARS:]}")
