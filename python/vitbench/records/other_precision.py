"""What a file gives where its runtime computes in another precision than it was checked in."""

from dataclasses import dataclass

from vitbench.records.job import Job, Loadable


@dataclass(frozen=True)
class OtherPrecisionJob(Job):
    """Asks what a file gives where its runtime computes in another precision than it did here."""

    module = "vitbench.core.parity.worker.other_precision"

    loadable: Loadable


@dataclass(frozen=True)
class Overflow:
    node: str
    module: str | None
    peak: float
    probe: int


@dataclass(frozen=True)
class ByDefault:
    """What the runtime's own settings give on this machine."""

    settings: str
    """Those that vitbench sets, and that the runtime would not."""
    error: float
    """It and the cosine are against the answers as they were checked."""
    cosine: float
    """Of the worst image and output."""
    top1_agreement: float = 1.0


@dataclass(frozen=True)
class OtherPrecision:
    overflow: Overflow | None = None
    """The first that spoils an answer where float16 is really computed in."""
    by_default: ByDefault | None = None
