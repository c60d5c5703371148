"""Which copy of the user's repository one side of `diff` works in, and what it may not change."""

from dataclasses import dataclass

CHECKOUT_VARIABLE = "VITBENCH_CHECKOUT"
LANDLOCK_CREATE_RULESET = 444


@dataclass(frozen=True)
class Checkout:
    working_tree: str
    own: str
    """The side's copy of the working tree, or of another revision."""
    packages: dict[str, str]
    """Maps each package to the folder in that copy that holds it."""
    read_only: tuple[str, ...] = ()
    """The files and folders that the kernel is to keep a job from changing."""
    writable: tuple[str, ...] = ()
    """Caches and temporary folders, which may lie inside the read-only ones."""
