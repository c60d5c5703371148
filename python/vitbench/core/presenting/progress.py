"""The progress display, which is live on a terminal and prints one line for each step in a log."""

import contextlib
import threading
import time
from collections.abc import Collection, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from vitbench.core.presenting.console import plain
from vitbench.records.words import listed, shorten_ids

_BAR_WIDTH, _LABELS_SHOWN = 24, 3
_MOST_SILENT_SECONDS = 10.0


class ProgressDisplay:
    """Redraws when a step begins or ends, and after a silence. A spinner's thread would disturb the timing."""

    def __init__(self, console: Console, most_silent_seconds: float = _MOST_SILENT_SECONDS) -> None:
        self._console, self._lock = console, threading.Lock()
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._title, self._steps, self._done, self._failed = "Starting, and importing torch", 0, 0, 0
        self._start = self._last_shown = time.monotonic()
        self._running: list[str] = []
        self._names: dict[str, str] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._heartbeat, args=(most_silent_seconds,), daemon=True).start()

    def phase(self, title: str, steps: int, among: Collection[str] = ()) -> None:
        with self._lock:
            self._names = shorten_ids(among)
            self._title, self._steps, self._done, self._failed, self._start = title, steps, 0, 0, time.monotonic()
            self._show(f"{title}: {steps} {'step' if steps == 1 else 'steps'}" if steps else title)

    @contextlib.contextmanager
    def step(self, label: str) -> Iterator[threading.Event]:
        start, label = time.monotonic(), self._names.get(label, label)
        with self._lock:
            self._running.append(label)
            self._show(None)
        yield (failed := threading.Event())
        with self._lock:
            self._running.remove(label)
            self._done, self._failed = self._done + 1, self._failed + failed.is_set()
            mark = "failed:" if failed.is_set() else f"[{self._done}/{self._steps}]"
            self._show(f"  {mark} {label} ({time.monotonic() - start:.0f} s{self._time_left()})")

    def advance(self, done: int, steps: int) -> None:
        with self._lock:
            self._done, self._steps = done, steps
            should_log = done == steps or time.monotonic() - self._last_shown > _MOST_SILENT_SECONDS / 2
            seconds = time.monotonic() - self._start
            self._show(f"  [{done:,}/{steps:,}] ({seconds:.0f} s{self._time_left()})" if should_log else None)

    def tell(self, news: str) -> None:
        with self._lock:
            self._console.print(plain(news, "bold"))

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            if self._live.is_started:
                self._live.stop()

    def _heartbeat(self, max_seconds: float) -> None:
        """Shows a "still working" line whenever nothing has been shown for `max_seconds`, until closed."""
        while not self._closed.wait(self._last_shown + max_seconds - time.monotonic()):
            with self._lock:
                if time.monotonic() - self._last_shown >= max_seconds:
                    self._show(f"  {self._heartbeat_text()} ({time.monotonic() - self._start:.0f} s in all)")

    def _heartbeat_text(self) -> str:
        if not self._running:
            return "still working" if self._steps else f"{self._title}: still working"
        return f"still working on {listed(self._running, _LABELS_SHOWN)}"

    def _show(self, log_line: str | None) -> None:
        """Redraws the bar on a terminal. Anywhere else, it prints `log_line` if there is one."""
        is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        if self._closed.is_set() or not (is_live or log_line):
            return
        self._last_shown = time.monotonic()
        if is_live:
            self._draw()
        else:
            self._console.print(plain(str(log_line)))

    def _time_left(self) -> str:
        if not 0 < self._done < self._steps:
            return ""
        left = (time.monotonic() - self._start) * (self._steps - self._done) / self._done
        amount = f"{left / 3600:.1f} h" if left > 5400 else f"{left / 60:.0f} min" if left > 90 else f"{left:.0f} s"
        return f", about {amount} left"

    def _draw(self) -> None:
        filled, count = _BAR_WIDTH * self._done // max(1, self._steps), f" {self._done}/{self._steps}"
        head = Text.assemble(
            ("━" * filled, "red" if self._failed else "green"),
            ("━" * (_BAR_WIDTH - filled), "dim"),
            f"{count if self._steps else ''} {self._title}",
            (f", {self._failed} failed" if self._failed else "", "red"),
            (f" ({time.monotonic() - self._start:.0f} s{self._time_left()})", "dim"),
        )
        self._live.start()
        self._live.update(
            Text("\n").join([head, *(plain(f"  {label}", "dim") for label in self._running)]), refresh=True
        )
