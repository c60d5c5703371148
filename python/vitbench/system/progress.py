"""How a command tells what it is doing."""

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Protocol


class Progress(Protocol):
    def phase(self, title: str, steps: int) -> None:
        """Begins a stretch of the work."""

    def step(self, label: str) -> AbstractContextManager[None]:
        """Wraps one step of it. Several may be under way."""


class Silent:
    def phase(self, title: str, steps: int) -> None:
        pass

    @contextlib.contextmanager
    def step(self, label: str) -> Iterator[None]:
        yield
