"""Which copy of the user's repository one side of `diff` imports from."""

from dataclasses import dataclass

CHECKOUT_VARIABLE = "VITBENCH_CHECKOUT"


@dataclass(frozen=True)
class Checkout:
    working_tree: str
    own: str
    """The working tree itself, or a copy of another revision."""
    packages: dict[str, str]
    """The folder in it that holds each of its packages."""
