"""The list of what is to be checked of a case. It is made before any launch, and the verdict is its worst outcome."""

from dataclasses import dataclass

from vitbench.records.words import Word


class Topic(Word):
    FILE = "file"
    """The file was saved, and is the one that was exported."""
    CALLS = "calls"
    """The file loads, and no call crashes, hangs or raises at the timed shape."""
    IMAGES = "images"
    """Its answers to one kind of image: drawn ones, the user's, or a plain one."""
    SHAPE = "shape"
    ARGUMENT = "argument"
    UNPROBED = "unprobed"
    """A part of the promise for which no probe could be made."""
    OUTPUT = "output"
    """A wrong value in this output would show."""
    SIDE_EFFECTS = "side_effects"
    BUDGET = "budget"
    OTHER_PRECISION = "other_precision"
    """The file's behaviour where its runtime computes in another precision."""
    ACCURACY = "accuracy"
    UNDER_LOAD = "under_load"
    CUDA_GRAPH = "cuda_graph"
    SPEED = "speed"
    STARTUP = "startup"
    """It reaches its steady speed within `--max-startup`."""
    SAME_ANSWERS = "same_answers"
    """In a comparison: the model answers as it did on the other side."""
    SAME_ACCURACY = "same_accuracy"


class CheckOutcome(Word):
    PASSED = "passed"
    FAILED = "failed"
    DOES_NOT_APPLY = "does_not_apply"
    WAIVED = "waived"
    NOT_CHECKED = "not_checked"


@dataclass(frozen=True)
class CheckItem:
    topic: str
    """A `Topic`, or one that a later vitbench has added."""
    subject: str = ""
    """The shape, argument or output that is checked."""
    outcome: CheckOutcome = CheckOutcome.NOT_CHECKED
    reason: str = ""
    """The reason why the item does not apply."""
    is_settled: bool = True
    """It is False for a speed that is `inconclusive`, whether or not it passed."""


Checklist = tuple[CheckItem, ...]
