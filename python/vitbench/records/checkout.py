"""Which copy of the user's repository one side of `diff` works in, and what it may not change."""

import ctypes
from dataclasses import dataclass

CHECKOUT_VARIABLE = "VITBENCH_CHECKOUT"
LANDLOCK_CREATE_RULESET = 444
_ASK_FOR_THE_VERSION, _FIRST_VERSION_TO_FORBID_TRUNCATING = 1, 3


@dataclass(frozen=True)
class Checkout:
    working_tree: str
    own: str
    """The side's copy of the working tree, or of another revision."""
    packages: dict[str, str]
    """The folder in it that holds each of its packages."""
    read_only: tuple[str, ...] = ()
    """The files and folders that the kernel is to keep a job from changing."""
    writable: tuple[str, ...] = ()
    """Caches and temporary folders, which may lie inside those."""


def can_forbid_writes() -> bool:
    """Whether this kernel has Landlock, as Linux does from 6.2 on unless it was turned off."""
    version = ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, _ASK_FOR_THE_VERSION)
    return bool(version >= _FIRST_VERSION_TO_FORBID_TRUNCATING)
