"""What a case scored on the validation set, and the jobs that measure it."""

from dataclasses import dataclass

from vitbench.records.case import Validation
from vitbench.records.job import Job, Loadable

STAND_IN_IMAGES = 32
"""How many images of a validation set stand in for `--inputs`."""


@dataclass(frozen=True)
class ListingJob(Job):
    """Reads a validation set's list of images, only to see that it can be."""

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
    """For each file, the images that it was made with, and so is not judged on."""
    validation: Validation
    eager_key: str | None
    """The same for the same model and settings. With it, eager's scores are kept in `scores_folder`."""
    scores_folder: str
    threads: int


@dataclass(frozen=True)
class ClassLoss:
    name: str
    images: int
    eager: int
    file: int
    """How many of its images eager and the file get right."""


@dataclass(frozen=True)
class Scores:
    """A score is 1 or 0 for a top class that is right or wrong, or else what the user's metric says."""

    images: int
    eager: float
    file: float
    """The means."""
    variance: float
    """Of the difference between an image's two scores."""
    span: float
    """The most that one image's score could fall by."""
    preprocessing: str
    class_order: str | None = None
    """How the set's labels were matched with the model's classes. It and all below are None under a metric."""
    classes: int | None = None
    commonest_share: float | None = None
    """Of the images, in the largest class."""
    worst_classes: tuple[ClassLoss, ...] = ()
    changed: int = 0
    """The images whose top class is not eager's."""
    widest_lead: float = 0.0
    """Of eager's top class over its second, among those images, over the RMS of that image's scores."""
    unscored: int = 0
    """The images on which eager's score is finite and the file's is not. They count as the lowest score."""
    lowest: float = 0.0
    """The lowest score that eager got on any image."""
    scored_outputs: tuple[int, ...] = ()
    """The outputs that the score depends on."""
    set_digest: str | None = None
    eager_by_part: tuple[float, ...] = ()
    """`Accuracy` describes both."""
    order_doubt: str | None = None
    """How eager's own answers contradict the way in which the labels were matched, if they do."""


@dataclass(frozen=True)
class Validated:
    eager: Scores
    files: tuple[Scores, ...]
