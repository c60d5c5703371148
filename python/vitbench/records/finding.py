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
    RACE = "race"
    LEAK = "leak"
    INCOMPLETE = "incomplete"
    NEEDS_IMPORT = "needs_import"
    STALE = "stale"
    WEIGHTS_CHOSEN = "weights_chosen"
    INPUTS_READ = "inputs_read"
    UNCHECKED = "unchecked"
    FALLBACK = "fallback"
    UNSOUND_DRAFT = "unsound_draft"
    REMOVED_API = "removed_api"
    OTHER_TORCH = "other_torch"
    HAZARD = "hazard"
    EAGER_FAILED = "eager_failed"
    BLIND_OUTPUT = "blind_output"
    UNREPEATABLE = "unrepeatable"
    EAGER_NONFINITE = "eager_nonfinite"
    FLOAT32_TRUTH = "float32_truth"
    NO_TRUTH = "no_truth"
    STATEFUL = "stateful"
    UNEXPECTED_PASS = "unexpected_pass"
    ALTERED = "altered"
    NOT_JUDGED = "not_judged"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"
    SPLIT_ROUND = "split_round"
    NOT_CAPTURED = "not_captured"
    MEMORY = "memory"
    DEVICE_MEMORY = "device_memory"
    EXPORT_TIME = "export_time"
    ARTIFACT_SIZE = "artifact_size"
    ERROR_GREW = "error_grew"
    RECOMPILES = "recompiles"
    HOST_BOUND = "host_bound"
    THROTTLED = "throttled"
    SHARED_GPU = "shared_gpu"


ABOUT_THE_MEASUREMENT = (
    Kind.INCOMPLETE,
    Kind.INCONCLUSIVE,
    Kind.SPLIT_ROUND,
    Kind.HOST_BOUND,
    Kind.THROTTLED,
    Kind.SHARED_GPU,
)


LONGER_SOAK = "Raise --soak."
"""Stored results hold these words, and they tell a short soak's `incomplete` from a comparison's."""


@dataclass(frozen=True)
class Finding:
    kind: str
    """A `Kind`, or one that a later vitbench has added."""
    message: str = ""
    remedy: str = ""

    @property
    def is_gap_in_a_comparison(self) -> bool:
        return self.kind == Kind.INCOMPLETE and self.remedy != LONGER_SOAK
