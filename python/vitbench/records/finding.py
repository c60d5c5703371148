"""One thing that is wrong, or worth knowing."""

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
    MEMORY = "memory"
    DEVICE_MEMORY = "device_memory"
    EXPORT_TIME = "export_time"
    ARTIFACT_SIZE = "artifact_size"
    ERROR_GREW = "error_grew"
    FLOPS = "flops"
    RECOMPILES = "recompiles"
    HOST_BOUND = "host_bound"
    THROTTLED = "throttled"
    SHARED_GPU = "shared_gpu"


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
