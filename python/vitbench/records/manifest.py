"""What an artifacts folder holds, besides tensors. docs/files.md describes the folder."""

from dataclasses import dataclass, field

from vitbench.records.case import Case, Range, Size
from vitbench.records.errors import Failure
from vitbench.records.finding import Finding
from vitbench.records.user_file import FileFacts
from vitbench.records.words import Weights, Word

FOLDER_SCHEMA = 1
PROBES_FILE = "probes.pt"
HAZARDS_FILE = "hazards.pt"
STATE_FILE = "state.pt"
WEIGHTS_FILE = "weights.pt"
RAW_PIXELS = "pixels of 0 to 255"
"""The label of a hazard."""


@dataclass(frozen=True)
class Plan:
    """What the latest `export` asked for."""

    schema: int
    workdir: str
    """Where it ran, relative to the artifacts folder."""
    cases: tuple[Case, ...]


@dataclass(frozen=True)
class Stamp:
    bytes: int
    modified_ns: int
    sha256: str
    changed_ns: int = 0
    """Unlike the time of modification, no program can set it, and two files hardly ever share it."""


@dataclass(frozen=True)
class OutputInfo:
    name: str
    floating: bool
    values_per_image: int
    variation: float
    """How far the truth moves from one probe to the next, in the unit of an error."""
    constant_cosine: float | None = None
    """The highest cosine that one constant answer can reach on the worst of the user's images."""


@dataclass(frozen=True)
class ProbeInfo:
    label: str
    timed_shape: bool
    shape: tuple[int, Size]
    """The batch and size that it was drawn at."""
    plain: bool = False
    """Flat, black, dark or bright. Such images are checked, and do not set the bound."""
    sensitivity: float = 1.0
    """For a plain probe: how many times more rounding moves eager's answer here than on the others."""
    user_images: tuple[str | None, ...] = ()
    """For a probe from `--inputs`, the name of each image. None for one that only fills the batch."""


@dataclass(frozen=True)
class HazardInfo:
    label: str
    eager_answers: bool
    sensitivity: float = 1.0


@dataclass(frozen=True)
class ModelFacts:
    """What a reference job learnt of its model."""

    size: Size
    size_range: Range | None
    size_step: int
    weights: Weights
    images: int
    """In one call."""
    outputs: tuple[OutputInfo, ...]
    as_tuples: str | None
    """An expression that turns the model's result `out` into nested tuples. None where it is so already."""
    probes: tuple[ProbeInfo, ...]
    hazards: tuple[HazardInfo, ...]
    copy_error: float
    """Between two fresh copies of eager."""
    stateful: bool
    float64_problem: str | None
    model_files: tuple[str, ...]
    model_class: tuple[str, str]
    """Its module and its name."""
    model_arguments: str
    """What a source passed to that class, as a Python literal."""
    arguments: int
    """How many a call takes."""
    flops: int | None = None
    """Of the matrix products and convolutions in one call of eager."""
    findings: tuple[Finding, ...] = ()
    """About its weights and its inputs. Every case of the reference shows them."""
    other_outputs: tuple[str, ...] = ()
    """Outputs that the model gives only when `--output` names them."""
    fixed_allowed: float | None = None
    """The error that is allowed where there is no eager whose own rounding could set it."""
    side_effects: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Those that eager is known to have where it cannot be launched, by the names of the fields of a `Check`."""


@dataclass(frozen=True)
class Identity:
    """Digests of what a source returned."""

    weights: str
    code: str
    inputs: str


@dataclass(frozen=True)
class ReferenceManifest:
    key: str
    """A digest of the options and tools that it was made with."""
    size: Size
    survey: ModelFacts | None
    """The stored name of `facts`."""
    failure: Failure | None = None
    files: dict[str, Stamp] = field(default_factory=dict)
    read_files: dict[str, Stamp] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    fingerprint: str = ""
    """A digest of all the other fields, which ties artifacts to this very reference."""
    identity: Identity | None = None

    @property
    def facts(self) -> ModelFacts | None:
        """None where the model failed."""
        return self.survey


class Step(Word):
    EXPORT = "export"
    LOAD = "load"
    PYTHON_LOAD = "python_load"


@dataclass(frozen=True)
class Attempt:
    route: str
    seconds: float
    failed_step: Step | None = None
    failure: Failure | None = None


@dataclass(frozen=True)
class Hardware:
    """What compiled code is tied to."""

    cpu_features: tuple[str, ...]
    cuda_capability: str | None


@dataclass(frozen=True)
class ExporterFacts:
    """What is known only once an exporter has run."""

    read_files: dict[str, Stamp] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    settings: str = ""
    """A digest of the environment variables that its code names, and of what compiled code is tied to."""
    file_format: str | None = None
    file_facts: FileFacts | None = None


@dataclass(frozen=True)
class ArtifactManifest:
    key: str
    reference_fingerprint: str
    torch: str
    hardware: Hardware
    attempts: tuple[Attempt, ...]
    file: str | None = None
    """None where every route failed."""
    stamp: Stamp | None = None
    outputs: tuple[str, ...] = ()
    """The names of the file's outputs, in the order in which its nested tuples hold them."""
    findings: tuple[Finding, ...] = ()
    companions: dict[str, Stamp] = field(default_factory=dict)
    """The other files that were saved with it, such as its weights, by their paths in the case's folder."""
    exporter: ExporterFacts | None = None

    @property
    def file_format(self) -> str | None:
        """Of an exporter's file."""
        return self.exporter.file_format if self.exporter else None

    @property
    def stamps(self) -> dict[str, Stamp]:
        """Of all its files."""
        return {self.file: self.stamp, **self.companions} if self.file and self.stamp else {}

    @property
    def bytes(self) -> int | None:
        return sum(stamp.bytes for stamp in self.stamps.values()) if self.stamp else None

    @property
    def route(self) -> str | None:
        return self.attempts[-1].route if self.attempts and self.file else None
