"""How one item of a comparison ended."""

from dataclasses import dataclass

from vitbench.records.checklist import CheckOutcome
from vitbench.records.finding import Finding, Kind


@dataclass(frozen=True)
class Compared:
    outcome: CheckOutcome
    change: str | None = None
    """A `Shift` or a kind of finding, where there is a change to list."""
    message: str = ""
    remedy: str = ""

    @property
    def gap(self) -> Finding | None:
        return Finding(Kind.INCOMPLETE, self.message, self.remedy) if self.outcome is CheckOutcome.NOT_CHECKED else None


SAME = Compared(CheckOutcome.PASSED)


def not_compared(what: str, why: str, remedy: str = "") -> Compared:
    return Compared(CheckOutcome.NOT_CHECKED, None, f"{what} not compared, because {why}.", remedy)
