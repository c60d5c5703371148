"""How a command tells what it is doing."""

import contextlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from threading import Event
from typing import Protocol


class Progress(Protocol):
    def phase(self, title: str, steps: int, among: Collection[str] = ()) -> None:
        """Begins a stretch of the work. A step whose label is `among` these ids is named by what sets it apart."""

    def step(self, label: str) -> AbstractContextManager[Event]:
        """Wraps one step of it. Several may be under way. The work sets the event if it fails."""

    def advance(self, done: int, steps: int) -> None:
        """For a phase of very many small steps, whose number its job finds out."""

    def tell(self, news: str) -> None:
        """Says something that stays on the screen."""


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
