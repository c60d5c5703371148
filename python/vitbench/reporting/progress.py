"""The progress display: live on a terminal, and a line a step in a log."""

import contextlib
import threading
import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from vitbench.reporting.console import plain

_BAR_WIDTH = 24


class ProgressDisplay:
    """It draws only when a step begins or ends. A thread that kept it spinning would run beside the timed turns."""

    def __init__(self, console: Console) -> None:
        self._console, self._lock = console, threading.Lock()
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._title, self._steps, self._done, self._start = "", 0, 0, 0.0
        self._running: list[str] = []
        self._closed = False

    def phase(self, title: str, steps: int) -> None:
        with self._lock:
            self._title, self._steps, self._done, self._start = title, steps, 0, time.monotonic()
            if not self._console.is_terminal:
                self._console.print(plain(f"{title}: {steps}"))
            self._draw()

    @contextlib.contextmanager
    def step(self, label: str) -> Iterator[None]:
        start = time.monotonic()
        with self._lock:
            self._running.append(label)
            self._draw()
        yield
        with self._lock:
            self._running.remove(label)
            self._done += 1
            if not self._console.is_terminal and not self._closed:
                taken = f"{time.monotonic() - start:.0f} s{self._time_left()}"
                self._console.print(plain(f"  [{self._done}/{self._steps}] {label} ({taken})"))
            self._draw()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._live.is_started:
                self._live.stop()

    def _time_left(self) -> str:
        if not 0 < self._done < self._steps:
            return ""
        left = (time.monotonic() - self._start) * (self._steps - self._done) / self._done
        amount = f"{left / 3600:.1f} h" if left > 5400 else f"{left / 60:.0f} min" if left > 90 else f"{left:.0f} s"
        return f", about {amount} left"

    def _draw(self) -> None:
        if self._closed or not self._console.is_terminal:
            return
        filled = _BAR_WIDTH * self._done // max(1, self._steps)
        head = Text.assemble(
            ("━" * filled, "green"), ("━" * (_BAR_WIDTH - filled), "dim"), f" {self._done}/{self._steps} {self._title}"
        )
        head.append(self._time_left(), "dim")
        self._live.start()
        self._live.update(
            Text("\n").join([head, *(plain(f"  {label}", "dim") for label in self._running)]), refresh=True
        )
