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
    """The settings that vitbench makes, and that the runtime would not."""
    error: float
    """This error and the cosine are measured against the answers as they were checked."""
    cosine: float
    """The cosine of the worst image and output."""
    top1_agreement: float = 1.0


@dataclass(frozen=True)
class OtherPrecision:
    overflow: Overflow | None = None
    """The first overflow that spoils an answer on hardware that really computes in float16."""
    by_default: ByDefault | None = None
