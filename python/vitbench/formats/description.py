"""All that the rest of vitbench knows of a format. Each `spec.py` fills in one `Format`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from vitbench.formats.archive import Archive
from vitbench.records.errors import Cause, Failure
from vitbench.records.user_file import FileFacts
from vitbench.records.words import Precision


@dataclass(frozen=True)
class Route:
    """One way to export to a format. The format's worker implements it as `by_NAME(model, file)`."""

    name: str
    file: str
    only_when_pinned: bool = False
    last_resort: bool = False
    """It is a fallback that makes the same file when the route before it refuses a model, so `tune` does not pin it."""
    enters_torch_layers: bool = True
    """False where it keeps a layer of `torch.nn` whole, so that `explain` cannot see the modules in one."""
    lossy: bool = False
    """It differs from eager on purpose, and is held to a budget."""
    needs: tuple[str, ...] = ()
    """The distributions that must be installed besides the format's own, as pip names them."""
    devices: tuple[str, ...] = ("cpu", "cuda")
    instruction_sets: tuple[str, ...] = ()
    """The CPU must have one of these, as Linux names them."""
    chooses_on_images: bool = False
    """The route calibrates on half of the user's images with the budget, and is judged on the other half."""
    mends: str | None = None
    """The route whose accuracy this one improves. `tune` tries this one only if that one exceeds the budget."""
    most_gain: float | None = None
    """The largest speed-up over the format's fastest usual route. `tune` skips the route if even that could not win."""

    @property
    def is_deferred(self) -> bool:
        """Whether `tune` waits for the results of other routes before it decides to try this one."""
        return self.mends is not None or self.most_gain is not None


@dataclass(frozen=True)
class InputCheck:
    """A check of the inputs that a file makes only when an environment variable is set to 1."""

    variable: str
    refusal: Callable[[Failure], Failure | None]
    """Turns the check's refusal of a probe into a failure that names the wrong flag."""


@dataclass(frozen=True)
class Symptoms:
    """How to recognise and explain the format's errors. Each pattern is a regular expression."""

    machine_faults: tuple[tuple[str, Cause, str], ...] = ()
    """A pattern, whose fault it is, and the remedy."""
    remedies: tuple[tuple[str, str], ...] = ()
    whole_message: Callable[[str, str], str] = lambda message, output: message
    """Completes an error message that omits its cause, using what the process printed."""
    reason: Callable[[str], str | None] = lambda message: None
    """Extracts the reason from a message whose first line does not say what happened."""
    places: Callable[[FrameType], Iterable[str]] = lambda frame: ()
    """Yields traceback lines for model code that a frame was compiling rather than running."""


@dataclass(frozen=True)
class RemovedFunctions:
    """Public functions that torch is removing, and what to say where it has."""

    names: tuple[str, ...]
    message: str
    """The text that follows the torch version, such as "torch 2.16.0 "."""
    remedy: str


@dataclass(frozen=True)
class TritonBackend:
    """How Triton Inference Server serves a format."""

    selector: str
    """The line of `config.pbtxt` that picks the backend."""
    file: str
    threads_parameter: str
    without_tf32: str | None = None
    """The lines that keep float32 exact on a GPU, if the backend has a setting for that."""
    takes_only_tuples: bool = False
    """It cannot read the outputs of a file that returns a dict, or nested values."""


@dataclass(frozen=True)
class Format:
    name: str
    routes: tuple[Route, ...] = ()
    """The routes, in the order in which they are tried. A format with none has no file, unless an exporter makes it."""
    made_by_exporters: bool = False
    loaded_by_users: bool = False
    by_default: bool = False
    """Whether it is exported when no format is named."""
    needs: tuple[str, ...] = ()
    """The distributions without which its files cannot be loaded or looked into, as pip names them."""
    often_wins_on: tuple[str, ...] = ()
    """The devices on which `tune` tries it first."""
    runs_in_cpp: bool = False
    """The C++ runner loads it, with `cpp/formats/NAME.cpp`. Other formats use the same C++ core from Python."""
    python_loader: str | None = None
    """The function that users would call, for a format that must load in Python as well as in the C++ runner."""
    compiles: bool = False
    """It is machine code, which is slow to make, tuned on the device and tied to the hardware."""
    settings: tuple[str, ...] = ()
    """The prefixes of the environment variables that change the export."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that every job gets, unless the user has set them."""
    has_own_runtime: bool = False
    """It does not run on libtorch, so torch's allocator and profiler see nothing of it."""
    timed_with: str = "torch.set_num_threads({threads})"
    """The settings that its launches run with, as its users would write them."""
    calls_at_a_shape: int = 3
    """The number of calls at each additional shape. A JIT runs its optimised code by the third call, and a runtime
    that only plans its memory uses that plan in the second."""
    shows_its_graph: bool = False
    """`explain` can read every value in the file itself, and need not export the model again."""
    profiles_itself: bool = False
    """Its `contents.py` has `profile`, which returns the steps of a call from its own runtime's profiler."""
    marks_its_modules: bool = False
    """Its `contents.py` has `mark_modules`, because torch's profiler would not see its modules otherwise."""
    remedies: Mapping[str, str] = field(default_factory=dict)
    """For a `SlowCause`, the route that `explain` tries against it."""
    precision_varies: bool = False
    """Its runtime may compute in another precision on other machines. `elsewhere` in its `contents.py` reports that."""
    may_hide_an_overflow: bool = False
    """The CPU computes in a wider dtype than the file states, so `elsewhere` must be given every probe."""
    lowers_on_cpu: tuple[Precision, ...] = (Precision.FLOAT16, Precision.BFLOAT16)
    """The lower precisions that it can run in on a CPU."""
    tied_to: str = ""
    """What its files need wherever they are loaded, as a sentence for the evidence that `ship` writes."""
    predicts_with: str | None = None
    """The package with which its `serving.py` runs a file without torch."""
    triton: TritonBackend | str = "Triton has no backend for this format"
    """Its backend, or else the reason why Triton cannot serve it as it was checked."""
    kinds_of_file: tuple[str, ...] = ()
    """The names of its kinds of file, as messages list them."""
    recognise: Callable[[Path, Archive | None], FileFacts | None] = lambda file, archive: None
    """Reads a file's facts without loading it, or returns None for another format. `archive` is None for a non-zip."""
    input_check: InputCheck | None = None
    removed_functions: RemovedFunctions | None = None
    symptoms: Symptoms = field(default_factory=Symptoms)

    @property
    def has_file(self) -> bool:
        return bool(self.routes) or self.made_by_exporters or self.loaded_by_users

    @property
    def compiles_in_launch(self) -> bool:
        """Whether each launch compiles the model. Its worker then has `prepare`, `after_each_compile` and
        `with_coverage_check`."""
        return self.compiles and not self.has_file

    @property
    def must_load_in_python(self) -> bool:
        return self.has_file and (not self.runs_in_cpp or self.python_loader is not None)

    @property
    def all_needs(self) -> tuple[str, ...]:
        return (*self.needs, *(name for route in self.routes for name in route.needs))

    def needs_for(self, pinned: str | None) -> tuple[str, ...]:
        """Returns all the distributions that making and loading its file may need."""
        return tuple(dict.fromkeys([*self.needs, *(name for route in self.routes_for(pinned) for name in route.needs)]))

    def routes_for(self, pinned: str | None) -> tuple[Route, ...]:
        """Returns the routes to try, in order: the pinned one, or else the default ones."""
        return tuple(route for route in self.routes if (route.name == pinned if pinned else not route.only_when_pinned))
