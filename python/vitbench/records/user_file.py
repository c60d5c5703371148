"""What is learnt of a file that vitbench did not make, and how it is then called."""

from dataclasses import dataclass

from vitbench.records.case import Range, Size
from vitbench.records.finding import Finding
from vitbench.records.promise import Shapes
from vitbench.records.target import UserFunction
from vitbench.records.words import Precision, Word


@dataclass(frozen=True)
class Input:
    """One value in the nested arguments of a call."""

    path: tuple[int | str, ...]
    """The argument's position or keyword, and then the keys that lead into it."""
    is_tensor: bool | None
    """None where the file does not say."""
    dtype: str | None = None
    """The dtype, if the file states it. Any floating one counts as float32."""


class WeightsPlace(Word):
    INSIDE = "inside"
    ATTACHED = "attached"
    """The weights are in the file, but its loader does not load them."""
    OUTSIDE = "outside"


@dataclass(frozen=True)
class Overhead:
    """Time that a file spends on the host in every call, and need not."""

    most_us: float
    """The time that it takes on a slow CPU."""
    advice: str


@dataclass(frozen=True)
class FileFacts:
    """The facts that a file states about itself. A default means that the file does not say."""

    precision: Precision | None = None
    batch: int | None = None
    size: Size | None = None
    device: str | None = None
    """The device that its code is tied to: `cpu`, `cuda` for any GPU, or one GPU such as `cuda:0`."""
    saved_on: str | None = None
    """Where its weights were, and where a plain load puts them."""
    loads_only_where_saved: bool = False
    instruction_sets: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """Modules that may define the types and operators which it names, and torch lacks."""
    imports: tuple[str, ...] = ()
    """Modules without which it did not load."""
    arguments: Range | None = None
    """The least and the most arguments that it takes, if it takes them by position."""
    inputs: tuple[Input, ...] | None = None
    """The inputs, if the file takes one fixed structure of them."""
    inputs_are_flat: bool = False
    """Whether the inputs are a plain list of tensors, whose names need not be the model's."""
    tensors: int | None = None
    """The number of inputs that are tensors."""
    model_names: tuple[str, ...] = ()
    """The models in a file that can hold several. If the loader takes one by default, only that one is listed."""
    weights: WeightsPlace = WeightsPlace.INSIDE
    weight_names: tuple[str, ...] = ()
    if_unloadable: Finding | None = None
    """The likely cause, should it fail to load."""
    lossy: str | None = None
    """The evidence that the file is quantised or autocast, such as "int8 weights"."""
    caveats: tuple[Finding, ...] = ()
    """Findings that anyone who loads the file must know."""
    companions: tuple[str, ...] = ()
    """The other files that it reads when it is loaded, by their paths from its own folder."""
    overhead: Overhead | None = None
    shapes: Shapes = ()
    shapes_unread: str | None = None
    """Why some of the shapes that it declares are not known, if they are not."""
    has_guards: bool = False
    """It may hold conditions on its inputs that its ranges do not show."""
    runtime: UserFunction | None = None
    """The function that loads the file, if it is of no known format."""


@dataclass(frozen=True)
class UserFile:
    path: str
    """The path as the user gave it."""
    format: str
    facts: FileFacts


@dataclass(frozen=True)
class Signature:
    """The arguments that the model is called with."""

    names: tuple[str, ...]
    """The names of the parameters that the arguments go to, as far as `forward` names them."""
    inputs: tuple[Input, ...]


@dataclass(frozen=True)
class Calling:
    """How to load a file and hand it the model's inputs. The defaults suit the built-in routes."""

    move_from: str | None = None
    """The device that it was saved on, where it is to run on another."""
    imports: tuple[str, ...] = ()
    inputs: tuple[int | None, ...] | None = None
    """For each of the file's inputs, the index of the model's. None for a constant that only the file has."""
    model_name: str | None = None
    weights: str | None = None
    """A file of weights to give it."""
    most_arguments: int | None = None
    """The most arguments to pass, for a file that lacks the model's last ones."""
    runtime: tuple[str, str, str] | None = None
    """The file, the name and the source of the user's function that loads it."""


DEFAULT_CALLING = Calling()


@dataclass(frozen=True)
class Candidate:
    """An output of the model, or of a module in it, that a file may be giving."""

    name: str
    errors: tuple[float | None, ...]
    """How far each of the file's outputs lies from it, relative to its size. None for another shape."""


@dataclass(frozen=True)
class Part:
    path: str
    takes_inputs: bool
    """Whether it is called with the model's own inputs, as the file was."""
    outputs: tuple[Candidate, ...]


@dataclass(frozen=True)
class MismatchSearch:
    """How a file's answer to one probe compares with all that the model computes."""

    checked: tuple[Candidate, ...] = ()
    """The outputs that the file was checked against."""
    returned: tuple[Candidate, ...] = ()
    """The outputs that the model returns with no `--output`."""
    others: tuple[Candidate, ...] = ()
    """The outputs that it returns only when `--output` names them."""
    parts: tuple[Part, ...] = ()
    """Outer modules come first."""
    namesakes: tuple[str, ...] = ()
    """The submodules whose weights are named just as the file's are."""
    in_training: tuple[Candidate, ...] = ()
    """The checked outputs after `train()`."""
    has_batch_norm: bool = False
    draws_random_numbers: bool = False
    """Whether the file draws random numbers where eager does not."""
    share_of_weights: float | None = None
    """The share of the model's tensors that are in the file."""
