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
    """The format's worker takes it with the function `by_NAME(model, file)`."""

    name: str
    file: str
    only_when_pinned: bool = False
    last_resort: bool = False
    """It makes the same file as the route before it, for a model which that one refuses. So `tune` does not pin it."""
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
    """It is given half of the user's images and the budget, and is judged on the other half."""
    mends: str | None = None
    """The route whose file it improves on. `tune` takes it only where that one is beyond the budget."""
    most_gain: float | None = None
    """Over the fastest of the format's usual routes. `tune` leaves it out if even that could not win."""

    @property
    def is_held_back(self) -> bool:
        return self.mends is not None or self.most_gain is not None


@dataclass(frozen=True)
class InputCheck:
    """Of a file that takes any input on trust, unless an environment variable is 1."""

    variable: str
    refusal: Callable[[Failure], Failure | None]
    """Which flag was wrong, from how the check refused a probe."""


@dataclass(frozen=True)
class Symptoms:
    """How the format's errors read. Each pattern is a regular expression."""

    machine_faults: tuple[tuple[str, Cause, str], ...] = ()
    """A pattern, whose fault it is, and the remedy."""
    remedies: tuple[tuple[str, str], ...] = ()
    whole_message: Callable[[str, str], str] = lambda message, output: message
    """From an error that leaves out its cause, and what the process printed."""
    reason: Callable[[str], str | None] = lambda message: None
    """Where a message's first line would not say what happened."""
    places: Callable[[FrameType], Iterable[str]] = lambda frame: ()
    """Traceback lines for the model's code that a frame was reading, and not running."""


@dataclass(frozen=True)
class RemovedFunctions:
    """Public functions that torch is removing, and what to say where it has."""

    names: tuple[str, ...]
    message: str
    """It follows "torch 2.16.0 "."""
    remedy: str


@dataclass(frozen=True)
class Format:
    name: str
    routes: tuple[Route, ...] = ()
    """In the order in which they are tried. A format with none has no file, unless an exporter makes it."""
    made_by_exporters: bool = False
    loaded_by_users: bool = False
    by_default: bool = False
    """Whether it is exported when no format is named."""
    needs: tuple[str, ...] = ()
    """The distributions without which its files cannot be loaded or looked into, as pip names them."""
    often_wins_on: tuple[str, ...] = ()
    """The devices on which `tune` tries it first."""
    runs_in_cpp: bool = False
    """The runner loads it, with `cpp/formats/NAME.cpp`. Any other goes through the same core from Python."""
    python_loader: str | None = None
    """Where the runner loads it and Python must be able to as well: the function that users would call."""
    compiles: bool = False
    """It is machine code, which is slow to make, tuned on the device and tied to the hardware."""
    settings: tuple[str, ...] = ()
    """How the environment variables begin that change what is made."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that every job gets, unless the user has set them."""
    has_own_runtime: bool = False
    """It does not run on libtorch, so torch's allocator and profiler see nothing of it."""
    calls_at_a_shape: int = 3
    """How often it is called at each other shape. A JIT runs its optimised code by the third call, and a runtime that
    only plans its memory uses that plan in the second."""
    shows_its_graph: bool = False
    """`explain` can read every value in the file itself, and need not export the model again."""
    precision_varies: bool = False
    """Its runtime may compute in another precision elsewhere. Its `contents.py` has `elsewhere`, to say what then."""
    may_hide_an_overflow: bool = False
    """It is the CPU that computes more widely, so `elsewhere` must be given every probe."""
    lowers_on_cpu: tuple[Precision, ...] = (Precision.FLOAT16, Precision.BFLOAT16)
    """The lower precisions that it can run in there."""
    tied_to: str = ""
    """What its files need wherever they are loaded, as a sentence for the evidence that `ship` writes."""
    kinds_of_file: tuple[str, ...] = ()
    """As a message lists them."""
    recognise: Callable[[Path, Archive | None], FileFacts | None] = lambda file, archive: None
    """What a file tells without being loaded, or None for one of another format. The archive is None for no zip."""
    input_check: InputCheck | None = None
    removed_functions: RemovedFunctions | None = None
    symptoms: Symptoms = field(default_factory=Symptoms)

    @property
    def has_file(self) -> bool:
        return bool(self.routes) or self.made_by_exporters or self.loaded_by_users

    @property
    def compiles_in_launch(self) -> bool:
        """Its worker has `prepare`, `after_each_compile` and `refusing_eager`."""
        return self.compiles and not self.has_file

    @property
    def must_load_in_python(self) -> bool:
        return self.has_file and (not self.runs_in_cpp or self.python_loader is not None)

    @property
    def all_needs(self) -> tuple[str, ...]:
        return (*self.needs, *(name for route in self.routes for name in route.needs))

    def needs_for(self, pinned: str | None) -> tuple[str, ...]:
        """All the distributions that making and loading its file may take."""
        return tuple(dict.fromkeys([*self.needs, *(name for each in self.routes_for(pinned) for name in each.needs)]))

    def routes_for(self, pinned: str | None) -> tuple[Route, ...]:
        """Those to try, in order."""
        return tuple(each for each in self.routes if (each.name == pinned if pinned else not each.only_when_pinned))
