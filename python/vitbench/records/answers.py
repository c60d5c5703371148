"""What the files of one reference are held against. The values themselves lie in the reference's folder."""

from dataclasses import dataclass, field, replace

from vitbench.records.case import Size
from vitbench.records.checklist import CheckItem, Checklist, Topic
from vitbench.records.words import Word


class Origin(Word):
    """Where the answers come from."""

    MODEL = "the model"
    OLDER_FILE = "the older file"
    PAIRS = "the pairs"


class Varies(Word):
    """What sets a probe apart."""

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
    """One output on one probe."""

    dtype: str
    shape: tuple[int, ...]
    values: int
    """How many of an image's are compared."""
    allowed: float
    """The error, relative to the output's RMS value, of an answer whose every value is at the limit of the RMS."""


@dataclass(frozen=True)
class ProbeInfo:
    label: str
    varies: Varies
    timed_shape: bool
    shape: tuple[int, Size]
    """The batch and size that it was drawn at."""
    images: int = 1
    due: tuple[Due | None, ...] = ()
    """Empty where the model refuses the probe. None for an output whose very shape hangs on a tie."""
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
    """The share of its limit that one probe's answer reaches when it is held against the next probe's."""
    eager_error: float = 0.0
    constant_cosine: float | None = None
    """The highest cosine that one constant answer can reach on the worst of the user's images."""
    constant_top1: float | None = None
    """The share of those images that have the commonest top class. None for an output that has no classes."""
    tied_share: float = 0.0
    """Of an output that is not floating: how many of its values rounding could change."""
    is_compared: bool = True
    """False where ties change its very shape on most probes."""
    is_finite: bool = True
    """Whether eager is finite wherever the truth is."""
    labels_lost_per_error: float | None = None
    """Of an output that is not floating: the share of its labels that change on the user's images, over the relative
    error of the floating outputs, when eager is disturbed. None where that was not measured."""

    @property
    def title(self) -> str:
        return f"output {self.name!r}" if self.name else "the output"


@dataclass(frozen=True)
class Answers:
    origin: Origin = Origin.MODEL
    outputs: tuple[OutputInfo, ...] = ()
    probes: tuple[ProbeInfo, ...] = ()
    """Those of the promise. The timed shape comes first."""
    hazards: tuple[ProbeInfo, ...] = ()
    side_effects: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Those that eager is known to have where it cannot be launched, by the names of the fields of a `Check`."""
    allow_for_a_loss: bool = False
    """Their noise is that of a lossy file, as it was shipped. So they need no budget."""
    covers: tuple[str, ...] = ()
    """The promise, in words."""
    not_applicable: Checklist = ()
    """The shapes and images on which eager has no answer, each with the reason. They are outside the promise."""
    all_outputs: tuple[str, ...] = ()
    """Under `--output`: the names of all that the model returns."""
    kept_outputs: tuple[int, ...] = ()
    """Where among those the outputs that are checked lie."""
    has_full_noise: bool = True
    """False where some probes have only a lower bound on their noise, which a `NoiseJob` can raise."""

    @property
    def class_output(self) -> int | None:
        """The output whose top class counts: the one called logits, or else the first with a row of scores an image."""
        first = self.probes[0]
        fitting = [
            index
            for index, (output, due) in enumerate(zip(self.outputs, first.due, strict=True))
            if output.floating and due and len(due.shape) == 2 and due.shape[0] == first.images and due.shape[1] > 1
        ]
        return min(fitting, key=lambda index: "logits" not in self.outputs[index].name, default=None)

    def without(self, images: tuple[str, ...]) -> "Answers":
        """Those of the user's images then count as if they only filled a batch."""

        def unnamed(probe: ProbeInfo) -> ProbeInfo:
            return replace(probe, user_images=tuple(None if name in images else name for name in probe.user_images))

        return replace(self, probes=tuple(map(unnamed, self.probes))) if images else self
