"""What a case scored on the validation set, and the jobs that measure it."""

from dataclasses import dataclass

from vitbench.records.case import Validation
from vitbench.records.job import Job, Loadable

STAND_IN_IMAGES = 32
"""How many images of a validation set stand in for `--inputs`."""


@dataclass(frozen=True)
class ListingJob(Job):
    """Reads a validation set's list of images, only to check that it is readable."""

    module = "vitbench.core.accuracy.worker.listing"

    validation: Validation


@dataclass(frozen=True)
class Listed:
    images: int


@dataclass(frozen=True)
class ValidationJob(Job):
    """Calls eager and some files on every image. It answers with `Validated`."""

    module = "vitbench.core.accuracy.worker.validation"

    eager: Loadable
    files: tuple[Loadable, ...]
    left_out: tuple[tuple[str, ...], ...]
    """For each file, the images that it was calibrated on, and so is not judged on."""
    validation: Validation
    eager_key: str | None
    """A key for the model and its settings. If it is given, eager's scores are cached in `scores_folder`."""
    scores_folder: str
    threads: int
    labels: tuple[str, ...] | None = None


@dataclass(frozen=True)
class ClassLoss:
    name: str
    images: int
    eager: int
    file: int
    """`eager` and `file` count the images of this class that each gets right."""


@dataclass(frozen=True)
class Scores:
    """Validation scores. An image scores 1 or 0 for a right or wrong top class, or what the user's metric returns."""

    images: int
    eager: float
    file: float
    """`eager` and `file` are the mean scores."""
    variance: float
    """The variance of the difference between an image's two scores."""
    span: float
    """The most that one image's score could fall by."""
    preprocessing: str
    class_order: str | None = None
    """How the set's labels were matched with the model's classes. It and all below are None under a metric."""
    classes: int | None = None
    commonest_share: float | None = None
    """The share of the images that are in the largest class."""
    worst_classes: tuple[ClassLoss, ...] = ()
    changed: int = 0
    """The number of images whose top class differs from eager's."""
    widest_lead: float = 0.0
    """The widest lead of eager's top class over its second among those images, relative to the RMS of the scores."""
    unscored: int = 0
    """The number of images on which eager's score is finite and the file's is not. They count as the lowest score."""
    lowest: float = 0.0
    """The lowest score that eager got on any image."""
    scored_outputs: tuple[int, ...] = ()
    """The outputs that the score depends on."""
    set_digest: str | None = None
    eager_by_part: tuple[float, ...] = ()
    """`Accuracy` describes this field and `set_digest`."""
    class_names: tuple[str, ...] | None = None
    """The set's own name for each of the model's classes, if it has them all."""
    order_doubt: str | None = None
    """How eager's own answers contradict the way in which the labels were matched, if they do."""


@dataclass(frozen=True)
class Validated:
    eager: Scores
    files: tuple[Scores, ...]
