"""Whether eager's accuracy has fallen between two results."""

import math
import statistics

from vitbench.features.compare.outcomes import SAME, Compared, not_compared
from vitbench.records.checklist import CheckOutcome
from vitbench.records.finding import Kind
from vitbench.records.limits import ACCURACY_FALL_STANDARD_ERRORS
from vitbench.records.result import Accuracy
from vitbench.records.words import points_text

# Without a budget, a drop must exceed a number of standard errors. Equally good models pass 99 times in 100.
_ROUNDING = 1e-6
_ACCURACY = "Eager's accuracy is"


def compared(old: Accuracy | None, new: Accuracy | None) -> Compared:
    """Checks that eager's accuracy has not dropped by more than its budget, or than chance if there is none."""
    if old is None or new is None:
        return not_compared(_ACCURACY, "only one of the two sides has one", "Give both the same --validation.")
    if old.set_digest is None or new.set_digest is None:
        return not_compared(_ACCURACY, "an earlier vitbench stored one of the two results, and did not note its images")
    if (old.set_digest, old.metric) != (new.set_digest, new.metric):
        why = "the two sides have other validation images, labels or metrics"
        return not_compared(_ACCURACY, why, "Give both the same --validation.")
    if new.max_drop is None:
        allowed, limit = ACCURACY_FALL_STANDARD_ERRORS * _standard_error(old, new), "chance explains"
    else:
        allowed, limit = new.max_drop, f"its budget of {points_text(new.max_drop)} points"
    if old.eager - new.eager <= allowed + _ROUNDING * abs(old.eager):
        return SAME
    before, after = (f"{side.eager:.4g}" if side.metric else f"{side.eager:.1%}" for side in (old, new))
    message = f"On the same {new.images:,} images, eager fell from {before} to {after}, which is more than {limit}."
    return Compared(CheckOutcome.FAILED, Kind.ACCURACY_FELL, message)


def _standard_error(old: Accuracy, new: Accuracy) -> float:
    """Estimates the standard error of the accuracy drop from its spread over the parts of the validation set."""
    drops = [before - after for before, after in zip(old.eager_by_part, new.eager_by_part, strict=False)]
    return statistics.stdev(drops) / math.sqrt(len(drops)) if len(drops) > 1 else 0.0
