"""What an artifacts folder holds, besides tensors. docs/reference.md describes the folder."""

from dataclasses import dataclass, field

from vitbench.records.answers import Answers
from vitbench.records.case import Case, Range, Size
from vitbench.records.errors import Failure
from vitbench.records.finding import Finding
from vitbench.records.mix import Mix
from vitbench.records.sketch import Sketch
from vitbench.records.user_file import FileFacts, Signature
from vitbench.records.words import Weights, Word

FOLDER_SCHEMA = 3
PROBES_FILE = "probes.pt"
HAZARDS_FILE = "hazards.pt"
STATE_FILE = "state.pt"
WEIGHTS_FILE = "weights.pt"


@dataclass(frozen=True)
class Plan:
    """What the latest `export` asked for."""

    schema: int
    workdir: str
    """The folder that `export` ran in, relative to the artifacts folder."""
    cases: tuple[Case, ...]
    earlier: tuple[Case, ...] = ()
    """The cases of earlier exports into this folder, so that `ship` still finds them by their ids."""


@dataclass(frozen=True)
class Stamp:
    bytes: int
    modified_ns: int
    sha256: str
    changed_ns: int = 0
    """The file's ctime. Unlike the mtime, no program can set it, and two files hardly ever share it."""


@dataclass(frozen=True)
class ModelFacts:
    """What a reference job learnt of its model."""

    size: Size
    size_range: Range | None
    size_step: int
    weights: Weights
    images: int
    """The number of images in one call."""
    as_tuples: str | None
    """An expression that turns the model's result `out` into nested tuples, or None if it needs no conversion."""
    copy_error: float
    """The difference between the answers of two fresh copies of eager."""
    stateful: bool
    float64_problem: str | None
    model_files: tuple[str, ...]
    model_class: tuple[str, str]
    """The class's module and name."""
    arguments: int
    """The number of arguments that a call takes."""
    flops: int | None = None
    """The FLOPs of the matrix products and convolutions in one call of eager."""
    findings: tuple[Finding, ...] = ()
    """Findings about the model's weights and inputs. Every case of the reference shows them."""
    other_outputs: tuple[str, ...] = ()
    """Outputs that the model gives only when `--output` names them."""
    sketch: Sketch | None = None
    signature: Signature | None = None
    """None in a folder of artifacts schema 1 or 2."""
    reused_probes: int = 0
    """The number of probes whose truth and noise came from the cache."""
    answers: Answers = field(default_factory=Answers)
    """A folder of artifacts schema 1 has no probes, until `core/artifacts/scratch_references.py` has made them."""


@dataclass(frozen=True)
class Identity:
    """Digests of the weights, code and inputs that a model's source returned."""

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
    """The hardware that compiled code is tied to."""

    cpu_features: tuple[str, ...]
    cuda_capability: str | None


@dataclass(frozen=True)
class ExporterFacts:
    """What is known only once an exporter has run."""

    read_files: dict[str, Stamp] = field(default_factory=dict)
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
    made_with: tuple[str, ...] = ()
    """The user's images on which its route chose its settings."""
    mix: Mix | None = None
    instruction_sets: tuple[str, ...] = ()
    """Even a file that is not machine code may need these to compute as it did when it was checked."""

    @property
    def file_format(self) -> str | None:
        """The format of an exporter's file, or None for a built-in route."""
        return self.exporter.file_format if self.exporter else None

    @property
    def stamps(self) -> dict[str, Stamp]:
        """The stamps of the artifact's file and its companions, by path."""
        return {self.file: self.stamp, **self.companions} if self.file and self.stamp else {}

    @property
    def bytes(self) -> int | None:
        return sum(stamp.bytes for stamp in self.stamps.values()) if self.stamp else None

    @property
    def route(self) -> str | None:
        return self.attempts[-1].route if self.attempts and self.file else None


PAIRS_SCHEMA = 2


PAIRS_NOTES = "vitbench"
"""The key under which `ship` stores, beside the pairs, everything else that its own check used."""


GIVEN_WEIGHTS = "given-weights.pt"
"""The file that holds the weights of an artifact whose loader finds none in it."""
