"""Runs uv."""

import contextlib
import functools
import os
import time
from collections.abc import Sequence

from vitbench.features.compare.releases.uv_settings import UvSettings
from vitbench.system.workers import Workers

_SECONDS = 3600
_SHOWN_LETTERS = 400


class UvError(Exception):
    """Its message is the start and the end of what uv said."""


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
                code = process.wait(time.monotonic() + _SECONDS) if process.pid else -1
            except TimeoutError:
                raise UvError("uv gave no answer within an hour.") from None
            if code == 0:
                return
            said = " ".join(process.output().split())
        kind = NoSolutionError if "No solution found" in said or "are unsatisfiable" in said else UvError
        raise kind(said if len(said) <= 2 * _SHOWN_LETTERS else f"{said[:_SHOWN_LETTERS]} … {said[-_SHOWN_LETTERS:]}")
