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
    STATEFUL = "stateful"
    UNEXPECTED_PASS = "unexpected_pass"
    ALTERED = "altered"
    NOT_JUDGED = "not_judged"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"
    SPLIT_ROUND = "split_round"
    HOST_BOUND = "host_bound"
    THROTTLED = "throttled"
    SHARED_GPU = "shared_gpu"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str
    remedy: str
