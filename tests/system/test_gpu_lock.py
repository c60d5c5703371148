"""Who waits for whom on one GPU."""

import contextlib
import shutil
import uuid
from pathlib import Path

import pytest

from vitbench.records.job import GpuUse
from vitbench.system.locks import GpuLock


class WouldWaitError(Exception):
    pass


def refuse_to_wait():
    raise WouldWaitError


@pytest.fixture
def card():
    yield (name := f"GPU-{uuid.uuid4()}")
    for folder in Path("/dev/shm").glob(f"vitbench-{name}*"):
        shutil.rmtree(folder)


@contextlib.contextmanager
def doing(what, card, one_process=False):
    lock = GpuLock(card, one_process, refuse_to_wait)
    with contextlib.ExitStack() as held:
        held.enter_context(lock.held_for(GpuUse.COMPILING if what == "tuning" else GpuUse(what)))
        if what == "tuning":
            held.enter_context(lock.tuning())
        yield


def waits(first, second):
    try:
        with first, second:
            return False
    except WouldWaitError:
        return True


@pytest.mark.parametrize(
    ("one", "other", "apart"),
    [
        *(("timing", other, True) for other in ("timing", "running", "compiling", "tuning")),
        ("tuning", "tuning", True),
        ("tuning", "running", True),
        ("tuning", "compiling", False),
        ("compiling", "compiling", False),
        ("running", "running", False),
    ],
)
def test_whatever_is_timed_has_the_card_to_itself(card, one, other, apart):
    assert waits(doing(one, card), doing(other, card)) == waits(doing(other, card), doing(one, card)) == apart


def test_another_card_is_free_and_one_in_exclusive_mode_never_is(card):
    assert not waits(doing("timing", card), doing("timing", f"{card}-2"))
    assert waits(doing("running", card, one_process=True), doing("compiling", card, one_process=True))
