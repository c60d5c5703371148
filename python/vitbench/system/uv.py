"""Runs uv, with the index settings that the user gave it or pip."""

import ast
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Sequence

from vitbench.system.workers import Workers

_SECONDS = 3600
_FROM_PIP = {
    "index-url": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", "UV_INDEX"),
    "find-links": ("UV_FIND_LINKS",),
    "cert": ("SSL_CERT_FILE",),
}


class UvError(Exception):
    pass


def settings_from_pip() -> dict[str, str]:
    """uv reads none of pip's settings, and a mirror is most often named there. Its own come first."""
    listed = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True, check=False
    )
    lines = sorted(
        (line.partition("=") for line in listed.stdout.splitlines()), key=lambda line: line[0].startswith(":env:")
    )
    pip = {key.rpartition(".")[2]: str(ast.literal_eval(value)) for key, _, value in lines if value}
    settings = {}
    for key, names in _FROM_PIP.items():
        value = os.environ.get(f"PIP_{key.upper().replace('-', '_')}") or pip.get(key)
        if value and not any(name in os.environ for name in names):
            settings[names[0]] = ("," if key == "find-links" else " ").join(value.split()) if key != "cert" else value
    if "UV_EXTRA_INDEX_URL" in settings:  # pip looks in all its indexes, where uv stops at the first that has the name.
        settings["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
    return settings


class Uv:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._environment = {**settings_from_pip(), "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}

    def __call__(self, arguments: Sequence[str]) -> str:
        """The end of its output."""
        import uv

        program = [uv.find_uv_bin(), *arguments]
        with contextlib.closing(self._workers.start_program(program, environment=self._environment)) as process:
            try:
                failed = not process.pid or process.wait(time.monotonic() + _SECONDS)
            except TimeoutError:
                raise UvError("uv gave no answer within an hour.") from None
            if failed:
                raise UvError(" ".join(process.output().split())[-600:])
            return process.output()
