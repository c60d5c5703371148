"""The interface through which a command reports its progress."""

import contextlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from threading import Event
from typing import Protocol


class Progress(Protocol):
    def phase(self, title: str, steps: int, among: Collection[str] = ()) -> None:
        """Begins a phase of the work. A step whose label is one of the ids in `among` shows only its distinct part."""

    def step(self, label: str) -> AbstractContextManager[Event]:
        """Wraps one step of the phase. Several may run at once. The caller sets the event if the step fails."""

    def advance(self, done: int, steps: int) -> None:
        """Sets the progress of a phase with many small steps, whose number only its job knows."""

    def tell(self, news: str) -> None:
        """Prints a message that stays on the screen."""


class Silent:
    def phase(self, title: str, steps: int, among: Collection[str] = ()) -> None:
        pass

    def advance(self, done: int, steps: int) -> None:
        pass

    def tell(self, news: str) -> None:
        pass

    @contextlib.contextmanager
    def step(self, label: str) -> Iterator[Event]:
        yield Event()
