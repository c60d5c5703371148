"""Describes the answers that a reference's files are checked against. The values are in the reference's folder."""

from dataclasses import dataclass, field, replace

from vitbench.records.case import Size
from vitbench.records.checklist import CheckItem, Checklist, Topic
from vitbench.records.errors import UsageError
from vitbench.records.words import Word


class Origin(Word):
    """Where the answers come from."""

    MODEL = "the model"
    OLDER_FILE = "the older file"
    PAIRS = "the pairs"


class Varies(Word):
    """The way in which a probe differs from the others."""

    DRAWN = "drawn"
    USERS = "users"
    """It comes from `--inputs`, or is one of the user's pairs."""
    PLAIN = "plain"
    """Its images are flat, black, dark or bright."""
    SHAPE = "shape"
    ARGUMENT = "argument"
    """An argument that holds no images has other values."""
    OUTSIDE = "outside"
    """It is outside the promise, and can show a hazard."""


@dataclass(frozen=True)
class Due:
    """Describes the output that is expected on one probe."""

    dtype: str
    shape: tuple[int, ...]
    values: int
    """The number of values compared per image."""
    allowed: float
    """The error, relative to the output's RMS value, of an answer whose every value is at the RMS limit."""


@dataclass(frozen=True)
class ProbeInfo:
    label: str
    varies: Varies
    timed_shape: bool
    shape: tuple[int, Size]
    """The batch and size that it was drawn at."""
    images: int = 1
    due: tuple[Due | None, ...] = ()
    """It is empty if the model refuses the probe. An entry is None for an output whose shape depends on a tie."""
    user_images: tuple[str | None, ...] = ()
    """The name of each of the user's images in it. None for one that only fills the batch."""
    is_contiguous: bool = True

    @property
    def is_wholly_compared(self) -> bool:
        return None not in self.due

    @property
    def item(self) -> CheckItem:
        """The item in a case's list of checks that this probe belongs to."""
        if self.varies is Varies.ARGUMENT:
            return CheckItem(Topic.ARGUMENT, self.label)
        if self.varies is Varies.SHAPE:
            return CheckItem(Topic.SHAPE, self.label)
        return CheckItem(Topic.IMAGES, {Varies.DRAWN: "drawn", Varies.USERS: "yours"}.get(self.varies, self.label))


@dataclass(frozen=True)
class OutputInfo:
    name: str
    floating: bool
    response: float = 0.0
    """The difference between consecutive probes' answers, as a share of the output's error limit."""
    eager_error: float = 0.0
    constant_cosine: float | None = None
    """The highest cosine that one constant answer can reach on the worst of the user's images."""
    constant_top1: float | None = None
    """The share of those images that have the commonest top class. None for an output that has no classes."""
    tied_share: float = 0.0
    """For a non-floating output, the share of its values that rounding could change."""
    is_compared: bool = True
    """It is False where ties change the output's shape on most probes."""
    is_finite: bool = True
    """Whether eager is finite wherever the truth is."""
    labels_lost_per_error: float | None = None
    """For a non-floating output, the share of its labels that change on the user's images, divided by the relative
    error of the floating outputs, when eager is disturbed. None where that was not measured."""

    @property
    def title(self) -> str:
        return f"output {self.name!r}" if self.name else "the output"

    @property
    def is_named_logits(self) -> bool:
        return self.name.rpartition(".")[2] == "logits"


@dataclass(frozen=True)
class Answers:
    origin: Origin = Origin.MODEL
    outputs: tuple[OutputInfo, ...] = ()
    probes: tuple[ProbeInfo, ...] = ()
    """The probes inside the promise. The timed shape comes first."""
    hazards: tuple[ProbeInfo, ...] = ()
    side_effects: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Eager's known side effects, for when it cannot be launched, keyed by the field names of a `Check`."""
    allow_for_a_loss: bool = False
    """Whether the noise is that of a lossy file as it was shipped, so that no budget is needed."""
    covers: tuple[str, ...] = ()
    """The promise, in words."""
    not_applicable: Checklist = ()
    """The shapes and images on which eager has no answer, each with the reason. They are outside the promise."""
    all_outputs: tuple[str, ...] = ()
    """With `--output`, the names of all the outputs that the model returns."""
    kept_outputs: tuple[int, ...] = ()
    """The indexes in `all_outputs` of the outputs that are checked."""
    has_full_noise: bool = True
    """False where some probes have only a lower bound on their noise, which a `NoiseJob` can raise."""

    @property
    def class_output(self) -> int | None:
        """The index of the class scores: the output called logits, or else the first shaped [images, classes]."""
        first = self.probes[0]
        fitting = [
            index
            for index, (output, due) in enumerate(zip(self.outputs, first.due, strict=True))
            if output.floating and due and len(due.shape) == 2 and due.shape[0] == first.images and due.shape[1] > 1
        ]
        ranks = [(not output.is_named_logits, "logits" not in output.name) for output in self.outputs]
        return min(fitting, key=ranks.__getitem__, default=None)

    def has_classes(self, count: int) -> bool:
        """Whether an output has that many classes. A detector's output has one more, for no object."""
        shapes = [output.shape[1:] for output in self.probes[0].due if output]
        return any(count in shape or (len(shape) == 2 and shape[-1] == count + 1) for shape in shapes)

    def require_classes(self, labels: tuple[str, ...] | None) -> None:
        """Raises unless the names of `--labels` are as many as the classes of the model."""
        if labels is None or not self.probes:
            return
        scores = None if self.class_output is None else self.probes[0].due[self.class_output]
        if not self.has_classes(len(labels)):
            has = f"the model has {scores.shape[1]:,} classes" if scores else "no output has that many classes"
            raise UsageError(f"--labels has {len(labels):,} names, and {has}. Give one name for each class.")

    def without(self, images: tuple[str, ...]) -> "Answers":
        """Returns a copy in which the named user images count only as batch padding."""

        def unnamed(probe: ProbeInfo) -> ProbeInfo:
            return replace(probe, user_images=tuple(None if name in images else name for name in probe.user_images))

        return replace(self, probes=tuple(map(unnamed, self.probes))) if images else self
