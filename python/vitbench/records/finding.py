"""One thing that is wrong, or worth knowing."""

import re
from dataclasses import dataclass

from vitbench.records.words import Word


class Kind(Word):
    EXPORT_FAILED = "export_failed"
    LOAD_FAILED = "load_failed"
    CALL_FAILED = "call_failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    WRONG_OUTPUT = "wrong_output"
    CHANGES_INPUT = "changes_input"
    REUSES_OUTPUT = "reuses_output"
    OVER_BUDGET = "over_budget"
    LOSSY = "lossy"
    OVERFLOW = "overflow"
    LOSSY_BY_DEFAULT = "lossy_by_default"
    TOO_FEW_IMAGES = "too_few_images"
    EAGER_NEAR_CHANCE = "eager_near_chance"
    CLASS_ORDER = "class_order"
    RACE = "race"
    LEAK = "leak"
    EAGER_UNDER_LOAD = "eager_under_load"
    INCOMPLETE = "incomplete"
    SHORT_SOAK = "short_soak"
    NEEDS_IMPORT = "needs_import"
    STALE = "stale"
    WEIGHTS_CHOSEN = "weights_chosen"
    INPUTS_READ = "inputs_read"
    INPUTS_LEFT_OUT = "inputs_left_out"
    UNCHECKED = "unchecked"
    FALLBACK = "fallback"
    UNSOUND_DRAFT = "unsound_draft"
    REMOVED_API = "removed_api"
    OTHER_TORCH = "other_torch"
    HAZARD = "hazard"
    HAZARDS_UNTRIED = "hazards_untried"
    TIES = "ties"
    EAGER_FAILED = "eager_failed"
    BLIND_OUTPUT = "blind_output"
    UNREPEATABLE = "unrepeatable"
    EAGER_NONFINITE = "eager_nonfinite"
    FLOAT32_TRUTH = "float32_truth"
    NO_TRUTH = "no_truth"
    TRUTH_ON_CPU = "truth_on_cpu"
    STATEFUL = "stateful"
    SHARED_INPUTS = "shared_inputs"
    UNEXPECTED_PASS = "unexpected_pass"
    ALTERED = "altered"
    NOT_JUDGED = "not_judged"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"
    OVER_P99 = "over_p99"
    TOO_FEW_CALLS = "too_few_calls"
    SPLIT_ROUND = "split_round"
    NOT_CAPTURED = "not_captured"
    ANSWERS_CHANGED = "answers_changed"
    ACCURACY_FELL = "accuracy_fell"
    MEMORY = "memory"
    DEVICE_MEMORY = "device_memory"
    EXPORT_TIME = "export_time"
    ARTIFACT_SIZE = "artifact_size"
    ERROR_GREW = "error_grew"
    FLOPS = "flops"
    RECOMPILES = "recompiles"
    STARTUP = "startup"
    CALL_MEMORY = "call_memory"
    HOST_BOUND = "host_bound"
    THROTTLED = "throttled"
    SHARED_GPU = "shared_gpu"


# Every kind is in one of the next four lists.
FAULTS = (
    *(Kind.EXPORT_FAILED, Kind.LOAD_FAILED, Kind.CALL_FAILED, Kind.CRASHED, Kind.TIMED_OUT, Kind.WRONG_OUTPUT),
    *(Kind.CHANGES_INPUT, Kind.REUSES_OUTPUT, Kind.OVER_BUDGET, Kind.OVERFLOW, Kind.RACE, Kind.LEAK, Kind.SLOWER),
    Kind.STARTUP,
)
"""Something was measured, and is wrong or slow."""
NOT_CHECKED = (
    *(Kind.UNCHECKED, Kind.BLIND_OUTPUT, Kind.INPUTS_LEFT_OUT, Kind.SHORT_SOAK, Kind.TOO_FEW_CALLS, Kind.INCOMPLETE),
    *(Kind.STALE, Kind.ALTERED, Kind.NOT_JUDGED, Kind.TOO_FEW_IMAGES, Kind.EAGER_NEAR_CHANCE, Kind.CLASS_ORDER),
    *(Kind.EAGER_FAILED, Kind.EAGER_NONFINITE, Kind.UNREPEATABLE),
)
"""Something that was asked for could not be checked."""
NON_FAILING_KINDS = (
    # What was checked, and how.
    *(Kind.LOSSY, Kind.TIES, Kind.WEIGHTS_CHOSEN, Kind.INPUTS_READ, Kind.FLOAT32_TRUTH, Kind.TRUTH_ON_CPU),
    *(Kind.NO_TRUTH, Kind.STATEFUL, Kind.SHARED_INPUTS, Kind.UNEXPECTED_PASS),
    # How the file was made, and what loading it takes.
    *(Kind.FALLBACK, Kind.UNSOUND_DRAFT, Kind.REMOVED_API, Kind.OTHER_TORCH, Kind.NEEDS_IMPORT),
    # What lies outside the promise.
    *(Kind.HAZARD, Kind.HAZARDS_UNTRIED, Kind.EAGER_UNDER_LOAD),
    # The timing.
    *(Kind.INCONCLUSIVE, Kind.OVER_P99, Kind.SPLIT_ROUND, Kind.RECOMPILES, Kind.HOST_BOUND, Kind.THROTTLED),
    *(Kind.SHARED_GPU, Kind.CALL_MEMORY),
    # These two have a `waiver`, and so are not checked, unless the loss is small or eager cannot be captured either.
    *(Kind.LOSSY_BY_DEFAULT, Kind.NOT_CAPTURED),
)
"""The only kinds that a case can have and still exit 0. A finding of any other kind leaves its item not checked."""
CHANGES = (
    *(Kind.ANSWERS_CHANGED, Kind.MEMORY, Kind.DEVICE_MEMORY, Kind.EXPORT_TIME, Kind.ARTIFACT_SIZE, Kind.ERROR_GREW),
    *(Kind.FLOPS, Kind.ACCURACY_FELL),
)
"""These describe a change between two results, and never one case."""

WAIVABLE = (
    *(Kind.UNCHECKED, Kind.BLIND_OUTPUT, Kind.INPUTS_LEFT_OUT, Kind.SHORT_SOAK, Kind.LOSSY_BY_DEFAULT),
    *(Kind.NOT_CAPTURED, Kind.INCONCLUSIVE),
)
"""What `--allow` takes."""

GAPS = (Kind.STALE, Kind.INCOMPLETE, Kind.SHORT_SOAK, Kind.TOO_FEW_CALLS)
"""The verdict does not answer what was asked, so the command exits 2."""

ABOUT_THE_MEASUREMENT = (
    *GAPS,
    Kind.INCONCLUSIVE,
    Kind.SPLIT_ROUND,
    Kind.HOST_BOUND,
    Kind.THROTTLED,
    Kind.SHARED_GPU,
)


@dataclass(frozen=True)
class Finding:
    kind: str
    """A `Kind`, or one that a later vitbench has added."""
    message: str = ""
    remedy: str = ""
    waiver: str = ""
    """For something that was not checked, the value to give `--allow`, as `KIND` or `KIND:SUBJECT`."""
    waived: bool = False


def not_checked(kind: Kind, subject: str, message: str, remedy: str) -> Finding:
    """Makes a finding that exits 2 unless waived. `subject` tells it from others of its kind, and may be empty."""
    return Finding(kind, message, remedy, f"{kind}:{as_a_subject(subject)}" if subject else str(kind))


def as_a_subject(name: str) -> str:
    """Makes a name safe for a shell and a comma-separated list: `batch['mask']` becomes `batch.mask`."""
    return re.sub(r"[^\w.-]+", "_", re.sub(r"\['?([^]']*)'?]", r".\1", name.strip())).strip("_").lower()
