"""What is asked for: models, references and cases."""

import hashlib
from dataclasses import dataclass

from vitbench.records.target import EAGER, Target, UserFunction
from vitbench.records.words import Precision, Verdict, Word

Size = tuple[int, int]
Range = tuple[int, int]

DEFAULT_SIZE = (224, 224)
PATIENCE_SECONDS = 45.0


def size_text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def digest(*parts: object) -> str:
    """Hashes values whose `repr` is the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Source(Word):
    TIMM = "timm"
    TORCHVISION = "torchvision"
    HF = "hf"
    VIT_PYTORCH = "vit-pytorch"
    FILE = "file"
    MODULE = "module"
    OLD_FILE = "old-file"
    PAIRS = "pairs"


CATALOGUED = (Source.TIMM, Source.TORCHVISION)


@dataclass(frozen=True)
class Argument:
    """A tensor that a user's file takes."""

    name: str | int
    """The argument's name, or its position."""
    dtype: str | None
    lengths: tuple[int, ...]
    """The length of each axis, or 0 for a dynamic one. It is empty where the file does not say."""


@dataclass(frozen=True)
class Preprocessing:
    """The preprocessing flags. They mean the same as in timm's `validate.py`."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    crop_pct: float | None = None
    crop_mode: str | None = None
    interpolation: str | None = None
    library: bool = False
    """The model was trained with its library's preprocessing."""

    @property
    def is_complete(self) -> bool:
        return None not in (self.mean, self.std, self.crop_pct)


@dataclass(frozen=True)
class Model:
    spec: str
    source: Source
    name: str
    """The library's name for the model, or the factory's."""
    location: str | None = None
    """A factory's file or module."""
    kwargs: tuple[tuple[str, str], ...] = ()
    """Each value is the text of a Python literal, which keeps its type on the way through JSON."""
    pretrained: bool = False
    weights: str | None = None
    weights_key: str | None = None
    """The set of weights to take from that file, and a prefix to strip: `teacher.backbone`."""
    submodule: str | None = None
    outputs: tuple[str, ...] = ()
    """The outputs to keep, in order. Empty for all."""
    arguments: tuple[Argument, ...] = ()
    """The checked file's arguments, if it takes more than images and the model can be given them by name."""

    preprocessing: Preprocessing | None = None

    @property
    def is_a_factory(self) -> bool:
        return self.source in (Source.FILE, Source.MODULE)

    @property
    def has_code(self) -> bool:
        """It is False where `check` compares files with an older file, or with saved pairs."""
        return self.source not in (Source.OLD_FILE, Source.PAIRS)

    @property
    def package(self) -> str | None:
        """The top-level package of a factory's module."""
        return str(self.location).partition(".")[0] if self.source is Source.MODULE else None

    @property
    def is_pattern(self) -> bool:
        return self.source in CATALOGUED and ":" not in self.name and any(sign in self.name for sign in "*?[")


@dataclass(frozen=True)
class Dynamic:
    batch: Range | None = None
    size: bool = False
    size_range: Range | None = None
    """None means half to twice the size."""
    none: bool = False
    """If true, a file is checked at the timed shape alone, whatever shapes it declares."""

    def __bool__(self) -> bool:
        return self.batch is not None or self.size


@dataclass(frozen=True)
class Reference:
    model: Model
    device: str
    precision: Precision
    batch: int
    size: Size | None
    """None means the model's default size."""
    dynamic: Dynamic = Dynamic()
    inputs: tuple[str, ...] = ()
    built_at: Size | None = None
    """The first size of its range, if that differs from `size`. All the sizes of one range share one model."""
    samples_inputs: bool = False
    """`inputs` is a validation set, some of whose images stand in for `--inputs`."""

    @property
    def model_size(self) -> Size | None:
        """The size that a library is asked to build the model for."""
        return self.built_at or self.size

    @property
    def example_batch(self) -> int:
        """The batch to export with. A dynamic one is at least 2, as torch.export treats a size of 1 as constant."""
        return self.batch if self.dynamic.batch is None else max(2, self.batch)

    @property
    def is_fixed_by_its_name(self) -> bool:
        """Whether this is a library's model with seeded weights, which only a new version of the library changes."""
        model = self.model
        from_elsewhere = model.is_a_factory or model.source is Source.HF or ":" in model.name
        return not (from_elsewhere or model.pretrained or model.weights or self.inputs)

    @property
    def variant(self) -> str | None:
        """A short digest of the non-default options. Stored ids hold it, so its computation must not change."""
        model, dynamic = self.model, self.dynamic
        parts = (model.kwargs, model.pretrained, model.weights, self.inputs, dynamic.batch, dynamic.size)
        chosen = (model.weights_key, model.submodule, model.outputs)
        if model.preprocessing:
            settings = tuple(vars(model.preprocessing).values())
            return digest(*parts, dynamic.size_range, *chosen, [arg.name for arg in model.arguments], settings)[:8]
        if model.arguments:
            return digest(*parts, dynamic.size_range, *chosen, [arg.name for arg in model.arguments])[:8]
        if any(chosen):
            return digest(*parts, dynamic.size_range, *chosen)[:8]
        return digest(*parts, dynamic.size_range)[:8] if any(parts) else None


@dataclass(frozen=True)
class Budget:
    """How far a lossy case may lie from eager, on the user's images. At least one part is given."""

    min_cosine: float | None = None
    min_top1: float | None = None
    max_accuracy_drop: float | None = None
    """It is in percentage points, on the validation set."""


@dataclass(frozen=True)
class Validation:
    path: str
    """A folder with one subfolder per class, or a CSV file."""
    metric: UserFunction | None = None


@dataclass(frozen=True)
class Case:
    reference: Reference
    target: Target
    asked_by_name: bool = False
    margin_percent: float | None = None
    min_speedup: float | None = None
    expected: Verdict | None = None
    file_from: Reference | None = None
    """The reference that the file is exported from, where one file serves a range of shapes."""
    budget: Budget | None = None
    """The budget that was asked for. An exact route of vitbench's own stays under the parity rule."""
    lowered_to: Precision | None = None
    """In `tune`: a precision below its reference's, to which the weights and the inputs are cast."""
    validation: Validation | None = None
    runtime: UserFunction | None = None
    """The function that loads an exporter's file, if that is of no known format."""
    allow: tuple[str, ...] = ()
    """The waivers that a suite gives it."""
    max_startup_seconds: float | None = None
    labels: tuple[str, ...] | None = None
    """The names of the classes that `--labels` gives."""

    @property
    def precision(self) -> Precision:
        return self.lowered_to or self.reference.precision

    @property
    def is_eager(self) -> bool:
        return self.target.format == EAGER

    @property
    def exported_from(self) -> Reference:
        """The reference that the file is exported from. With the target, it identifies the artifact."""
        return self.file_from or self.reference

    def id(self, size: Size) -> str:
        reference = self.reference
        parts = [reference.model.spec, self.target, reference.device, self.precision, f"b{reference.batch}"]
        return "/".join(str(part) for part in [*parts, size_text(size), reference.variant] if part is not None)
