"""What one process is asked to do, and what it answers."""

from dataclasses import dataclass
from typing import ClassVar

from vitbench.records.case import Budget, Model, Reference
from vitbench.records.finding import Finding
from vitbench.records.limits import ONE_VALUE_LIMIT, RMS_LIMIT
from vitbench.records.manifest import Identity, ModelFacts
from vitbench.records.mix import Mix
from vitbench.records.target import Exporter
from vitbench.records.user_file import DEFAULT_CALLING, Calling, FileFacts
from vitbench.records.words import Precision, Word

# The pipes to and from the host. They lie well above what a library opens while it is imported.
ANSWERS_FD = 200
CONTROL_FD = 201
# The folder in the compiler's cache where inductor has tested the CPU's vector instructions.
INSTRUCTION_TESTS = "instructions"
# What a compile writes before and after it times a kernel. It waits for a line from the host in between.
TUNING, TUNED = "tuning", "tuned"
# A long job writes this event whenever it makes progress.
PROGRESS = "progress"
# A launch writes this event after each compile.
COMPILED = "compiled"


class GpuUse(Word):
    RUNNING = "running"
    COMPILING = "compiling"
    TIMING = "timing"


class Job:
    """Work for one worker process."""

    module: ClassVar[str]
    """The module whose function `run` does the job."""

    @property
    def runs_on(self) -> str:
        """The device of the reference or stored model that it is given."""
        values = (getattr(value, "reference", value) for value in vars(self).values())
        return next((value.device for value in values if isinstance(value, Reference)), "cpu")

    @property
    def gpu_use(self) -> GpuUse:
        return GpuUse.RUNNING


@dataclass(frozen=True)
class InstallationJob(Job):
    """Answers with an `Installation`."""

    module = "vitbench.worker.installation"


@dataclass(frozen=True)
class ToolkitJob(Job):
    """Tries a format's compile for a GPU."""

    module = "vitbench.worker.toolkit"

    format: str
    compiler_cache: str


@dataclass(frozen=True)
class ToolkitAnswer:
    folder: str | None
    """It is None where the headers came from pip's wheels."""


@dataclass(frozen=True)
class CatalogueJob(Job):
    """Asks which of a library's models each name or pattern stands for."""

    module = "vitbench.worker.catalogue"

    models: tuple[Model, ...]


@dataclass(frozen=True)
class CatalogueAnswer:
    names: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class BuildJob(Job):
    """Builds a model on the CPU and loads its weights, only to check that the request is valid."""

    module = "vitbench.core.reference.build"

    reference: Reference


@dataclass(frozen=True)
class ReferenceJob(Job):
    module = "vitbench.core.reference.making"

    reference: Reference
    folder: str
    threads: int
    file: FileFacts | None = None
    """The facts of a user's file, if it is checked at the shapes that it declares."""
    cache: tuple[str, str] | None = None
    """The cache's folder for references, and a digest of the options and tools. None where no cache is used."""
    stored: "StoredModel | None" = None
    """An earlier reference whose weights and user inputs are reused, since their sources may be gone."""


@dataclass(frozen=True)
class ReferenceAnswer:
    facts: ModelFacts
    read_files: tuple[str, ...]
    libraries: dict[str, str]
    identity: Identity | None
    weight_files: tuple[str, ...] = ()
    """The binary files among those that were read while the model was built."""


@dataclass(frozen=True)
class IdentityJob(Job):
    """Builds a stored reference's model from its source again, to see whether it is still the same."""

    module = "vitbench.core.artifacts.worker.identity"

    reference: Reference
    folder: str


@dataclass(frozen=True)
class IdentityAnswer:
    identity: Identity
    same_answer: bool
    """Whether the answer to the first stored probe is unchanged."""


@dataclass(frozen=True)
class Tap:
    """A module's first argument, or its result."""

    module: str
    is_input: bool
    author: str
    """The module whose own code last touched the value: this one for a result, and its caller for an argument."""
    in_tuple: bool
    stride: int
    """Only every `stride`-th value is kept."""


@dataclass(frozen=True)
class StoredModel:
    """The information needed to rebuild a reference's model with the same weights."""

    reference: Reference
    facts: ModelFacts
    folder: str
    taps: tuple[Tap, ...] = ()
    lowered_to: Precision | None = None
    """A precision below the reference's, to which the weights and the inputs are cast."""
    made_just_now: bool = False
    """The reference was made in this command, so the model cannot have changed since."""

    @property
    def precision(self) -> Precision:
        """The precision of the model's weights and floating inputs."""
        return self.lowered_to or self.reference.precision


@dataclass(frozen=True)
class Loadable:
    """What a launch loads, and how it calls that."""

    model: StoredModel
    format: str
    file: str | None = None
    """It is None for a format that saves no file, and is made from the model in each launch."""
    calling: Calling = DEFAULT_CALLING
    release: int = 0
    """The index of its torch release among those that are compared."""

    @property
    def may_return_all_outputs(self) -> bool:
        """Whether `--output` picks from its outputs. A file that can be shipped must return just the kept ones."""
        return self.file is not None and self.model.made_just_now and bool(self.model.facts.answers.all_outputs)

    @property
    def made_its_reference(self) -> bool:
        """Whether it is an eager model that has answered every probe in this command. Its launches check only a few."""
        return self.file is None and self.model.made_just_now

    @property
    def reference(self) -> Reference:
        return self.model.reference

    @property
    def users_files(self) -> tuple[str, ...]:
        """The user's source files, whose lines an error is traced back to."""
        return (*self.model.facts.model_files, *(self.calling.runtime or ())[:1])


@dataclass(frozen=True)
class ExportJob(Job):
    module = "vitbench.core.artifacts.worker.export"

    model: StoredModel
    format: str
    route: str
    file: str
    compiler_cache: str
    threads: int
    compiles: bool
    example_from: Reference | None = None
    """The reference whose batch and size the example has, where that is not the model's."""
    budget: Budget | None = None
    cpu_features: tuple[str, ...] = ()

    @property
    def gpu_use(self) -> GpuUse:
        return GpuUse.COMPILING if self.compiles else GpuUse.RUNNING


@dataclass(frozen=True)
class ExportAnswer:
    seconds: float
    findings: tuple[Finding, ...]
    made_with: tuple[str, ...] = ()
    mix: Mix | None = None
    instruction_sets: tuple[str, ...] = ()
    """The instruction sets that a CPU needs for the file to be correct on it."""


@dataclass(frozen=True)
class ExporterJob(Job):
    module = "vitbench.core.artifacts.worker.exporter"

    model: StoredModel
    exporter: Exporter
    folder: str
    compiler_cache: str
    threads: int

    @property
    def gpu_use(self) -> GpuUse:
        return GpuUse.COMPILING  # A user's exporter may compile, and there is no way to tell.


@dataclass(frozen=True)
class ExporterAnswer:
    file: str
    """The path is relative to the job's folder."""
    seconds: float
    read_files: tuple[str, ...]


class Mode(Word):
    LOAD = "load"
    CHECK = "check"
    TIME = "time"
    HAZARDS = "hazards"
    SERVE = "serve"


@dataclass(frozen=True)
class CoreJob:
    """The job file of the C++ core. cpp/core/job.h describes the keys."""

    format: str
    artifact: str | None
    probes: str
    device: str
    tf32: bool
    stateful: bool
    threads: int = 1
    mode: Mode = Mode.TIME
    brief: bool = False
    cuda_graphs: bool = False
    move_to_device: bool = False
    model_name: str | None = None
    input_order: tuple[int, ...] | None = None
    weights: str | None = None
    input_dtype: str | None = None
    first_probe: int = 0
    promised_probes: str | None = None
    trusts_inputs: bool = False
    compiles: bool = False
    waits_to_load: bool = False
    callers: int = 1
    calls_alone: int = 0
    calls_at_other_shapes: int = 3
    all_outputs: tuple[str, ...] = ()
    kept_outputs: tuple[int, ...] = ()
    kept_answers: str | None = None
    keeps_beyond: tuple[float, float] = (RMS_LIMIT, ONE_VALUE_LIMIT)
    answers: str | None = None
    control: str | None = None


@dataclass(frozen=True)
class LaunchJob(Job):
    """Runs a launch in Python, through the same C++ core as the runner."""

    module = "vitbench.worker.launch"

    core: CoreJob
    loadable: Loadable
    native_folder: str
    compiler_cache: str


@dataclass(frozen=True)
class InspectionJob(Job):
    """Loads a file, and answers with `facts` extended by what loading it reveals."""

    module = "vitbench.core.artifacts.worker.inspection"

    file: str
    format: str
    model: Model
    facts: FileFacts


@dataclass(frozen=True)
class WeightsJob(Job):
    """Saves the weights that a file must be given after it is loaded."""

    module = "vitbench.core.artifacts.worker.weights"

    file: str
    format: str
    facts: FileFacts
    model: StoredModel
    destination: str


@dataclass(frozen=True)
class MismatchSearchJob(Job):
    """Answers with a `MismatchSearch`."""

    module = "vitbench.core.parity.worker.mismatch_search"

    loadable: Loadable
    weight_names: tuple[str, ...]


@dataclass(frozen=True)
class Done:
    """The answer of a job that leaves a file, or only has to succeed."""


@dataclass(frozen=True)
class UpgradeJob(Job):
    """Converts the answers in a folder of artifacts schema 1 to the current form. It answers with the new facts."""

    module = "vitbench.core.artifacts.worker.upgrade"

    model: StoredModel
    folder: str

    @property
    def runs_on(self) -> str:
        return "cpu"
