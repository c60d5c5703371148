"""What `vitbench explain` found."""

from dataclasses import dataclass

from vitbench.records.case import Reference
from vitbench.records.contents import AddedError, Weight
from vitbench.records.manifest import ModelFacts
from vitbench.records.profile import ModuleTime, Operator, SlowCause
from vitbench.records.result import CaseResult, Environment
from vitbench.records.target import Exporter
from vitbench.records.user_file import Calling


@dataclass(frozen=True)
class Layer:
    module: str
    at: str
    """This is `input` or `output`."""
    error: float | None
    """This is None if the export never reached the layer, or gave another shape."""
    allowed: float
    differs: bool


@dataclass(frozen=True)
class Location:
    first_difference: str | None
    """A module's name, which is empty for the model's own `forward`. None where no module can be named."""
    summary: str
    layers: tuple[Layer, ...] = ()
    weights: tuple[Weight, ...] = ()
    first_node: str | None = None


@dataclass(frozen=True)
class FoundCause:
    """A known cause of lost time that the profile shows."""

    cause: SlowCause
    module: str | None
    """The module that loses the most time to it."""
    remedy: str
    speedup: float | None = None
    """What the remedy gained over this file. None where it was not tried, or gave no file that is right."""
    message: str = ""
    command: str | None = None
    """The command that applies the remedy."""
    outcome: str = "It was not tried."


@dataclass(frozen=True)
class Explanation:
    schema: int
    id: str
    first_difference: str | None
    summary: str
    layers: tuple[Layer, ...]
    case: CaseResult
    environment: Environment
    operators: tuple[Operator, ...] = ()
    trace: str | None = None
    added_errors: tuple[AddedError, ...] = ()
    weights: tuple[Weight, ...] = ()
    first_node: str | None = None
    modules: tuple[ModuleTime, ...] = ()
    unplaced_share: float | None = None
    """The share of the call that could not be placed in a module."""
    inferred_share: float | None = None
    """The share whose module was inferred from the order of eager's operators."""
    profiled_shape: str | None = None
    """The shape of the profile, where that is not the timed one."""
    causes: tuple[FoundCause, ...] = ()


@dataclass(frozen=True)
class Repro:
    """What a script needs to repeat a case."""

    explanation: Explanation
    reference: Reference
    facts: ModelFacts
    format: str
    route: str | None
    file: str | None
    """A file that the script loads instead of exporting, such as the user's own."""
    calling: Calling
    workdir: str
    folder: str
    """The folder with the reference's weights, for a script that cannot generate them."""
    probe: int
    stored_probes: tuple[int, ...]
    """The probes that the script reads from the artifacts folder, since its own inputs may not show the fault."""
    calls: int
    """The number of calls to make, which is large for a fault that shows late."""
    exported_from: Reference
    """This differs from `reference` where one file serves a range of shapes."""
    is_lossy: bool = False
    misses_the_fault: bool = False
    """The script was run, and passed where the case is broken."""
    exporter: Exporter | None = None
