"""Every threshold that can move a verdict, with its reason. docs/method.md describes the rules that use them.

Generated scripts hold parts of the source of this file, so it imports nothing.
"""

# Exact outputs. Errors are in units of each value's noise.

NOISE_RUNS = 8
"""Eager answers each probe this many more times, to measure how far rounding moves each value."""

RMS_LIMIT = 2.5
"""The largest RMS error of a large output. A right file lies near 1, and the noise is only an estimate."""

ONE_VALUE_LIMIT = 8.0
"""The largest error of an output that has a single value, whose error scatters far more than an RMS does."""

FLOAT32_NOISE_FACTOR = 4.0
"""float32 kernels also differ in their formulas, as for exp and erf. A narrower dtype's rounding hides that."""

SIGMOID_ERROR = 2.0**-25
"""Other formulas for a sigmoid are off by this much, however small its value is."""

PLAIN_IMAGE_NOISE_FACTOR = 2.0
"""Estimated noise is this much larger on a plain image, where all tokens round alike and their errors add up."""

UNMEASURED_NOISE_FACTOR = 5
"""Where the noise can be neither measured nor estimated, it is this many times the dtype's least noise."""

TIE_RUNS = 8
"""Eager runs this many more times with nudged scores, to find the labels and rows that a near tie can change."""

MIN_PROBE_IMAGES = 16
"""A file is checked on at least this many images, because some faults show only on a few."""

MIN_RESPONSE = 2
"""An output can be checked only if two probes move it this many times as far as the allowed error."""

MAX_TIED_SHARE = 0.5
"""An output is not checked if near ties excuse more than this share of its values."""

CLEARLY_WRONG_HAZARD_FACTOR = 30
"""A hazard fails nothing by default, so an error of this many times its likely limit is wrong without more noise."""

MIN_ERROR_OF_OTHER_WEIGHTS = 0.03
"""A smaller error is never blamed on other weights. Rounding every weight to bfloat16 stays below it."""

MAX_SHARE_OF_MATCHING_WEIGHTS = 0.05
"""A file holds other weights only if no more than this share of the model's weights can be found in it."""

# Budgets for lossy files.

MIN_QUANTISED_SHARE = 0.1
"""A file is quantised if this share of its values is narrow. A table of indexes is narrow too, but smaller."""

DEFAULT_MIN_COSINE = 0.99
"""With no budget, a runtime's default precision must keep this cosine. Healthy bfloat16 does."""

MAX_NORM_CHANGE = 0.5
"""With no cosine in the budget, an output's norm may change by this share. A cosine cannot see a wrong scale."""

NEGLIGIBLE_ERROR = 0.1
"""Below this error, over the whole output's RMS value, an image's tiny part is not held to the cosine."""

NEARLY_CONSTANT_COSINE = 0.9
"""Above this cosine with one constant answer, a map is nearly constant, and its variation is judged instead."""

MIN_LABEL_AGREEMENT = 0.5
"""Whatever the loss in the scores explains, this share of an output's labels must be eager's."""

MIN_TOP1_AT_OTHER_SHAPES = 0.8
"""Accuracy is measured at the timed shape. At any other, this share of the top classes must be eager's."""

CONFIDENCE_AT_OTHER_SHAPES = 0.99
"""Another shape holds only some of the images, so its share must be below the budget by more than chance."""

LABEL_CHANGE_FACTOR = 4.0
"""A lossy file may change this many times the labels that noise of the same size in the images changes."""

MAX_INDEPENDENT_LABELS = 16
"""Neighbouring labels change together, so an image counts as at most this many independent ones."""

TOP1_CONFIDENCE = 0.95
"""The confidence of the bound on the share of images that keep eager's top class."""

# A shipped `predict.py`.

MAX_PIXEL_LEVELS = 0.75
"""Its pixels may differ from the model's own by this many of 255 levels on average. Rounding twice stays below it."""

# Accuracy on a validation set.

ACCURACY_Z = 1.6448536269514722
"""Each end of the 90% interval of a drop in accuracy lies this many standard errors from its middle."""

CLASS_ORDER_DEVIATIONS = 2.0
"""One order of the classes must beat another by this many standard deviations to be preferred."""

MIN_IMAGES_AGAINST_CLASS_ORDER = 6
"""Fewer images than this cannot show that two classes are exchanged."""

# Speed.

DEFAULT_MARGIN_PERCENT = 5.0
"""A file may be this much slower than eager. A shared machine cannot settle a smaller slowdown quickly."""

CUDA_RELEASE_MARGIN_PERCENT = 2.0
"""The margin between two torch releases on a GPU, where one file's times scatter less."""

ALPHA = 0.05
"""How often a case at its limit may be called slow, and how often it may be cleared, over all rounds."""

TRIM = 0.2
"""This share of the rounds is dropped from each end, so that one wild round moves no estimate."""

BETWEEN_RUNS = 0.01
"""Two programs do not slow down alike when the machine does. That moves all ratios of a run by up to this much."""

CONFIRMING_ROUNDS = 10
"""A case that looks slow gets this many further rounds whatever the patience, so that none passes for want of time."""

MAX_WAITING_SHARE = 0.02
"""A turn is disturbed if the launch waited for a core for more than this share of it."""

MAX_BUSY_SHARE = 0.1
"""A turn whose wait cannot be subtracted is unusable beyond this share, which is the error that a ratio may have."""

MAX_SUBTRACTED_SHARE = 1 / 3
"""A turn that waited for longer is unusable even without its wait. Work that takes so much of a core also slows the
calls themselves, and not both sides alike."""

MAX_UNUSABLE_TURNS = 0.25
"""A round gives no ratio if more than this share of a launch's turns is unusable. A median withstands fewer."""

MAX_HELPER_THREAD_SHARE = 0.05
"""A call's wait for a core is subtracted only if other threads do less than this share of its work."""

TOLERATED_MARGINS = 3
"""An unsettled speed passes only if its interval rules out a slowdown of this many margins."""

MAX_COMPILED_SHAPES = 2
"""`torch.compile` needs up to this many more compiles to reach code for all shapes, as it first takes equal sides
for one symbol, and a batch of 1 for a constant. A model that needs more, and one for most shapes, never gets there."""

COMPILES_NEAR_TORCHS_LIMIT = 6
"""More compiles than this are too many however many shapes were tried, because torch stops compiling at eight."""

MAX_CALL_MEMORY_FACTOR, MAX_CALL_MEMORY_EXCESS_BYTES = 2, 64_000_000
"""A call's memory is reported as a finding where it exceeds eager's by both of these. Arenas round up by less."""

MIN_STARTUP_US = 250_000
"""Comparisons count a shorter start-up as this long, because the disk's cache alone can double one."""

ONE_ROUND_ERROR_FACTOR = 1.15
"""A single round may be off by this factor either way. It stands in for the interval that one round lacks.
A stored speed at a largest shape may come from one round."""

P99_ERROR_RATE = 0.01
"""How often a case whose p99 is beyond the limit may be taken for one within it."""

MIN_COMPILED_SHARE = 0.1
"""A compiled model must use this share of its weights in compiled code. A ViT's embedding and head are less."""

# Leaks.

DETECTABLE_LEAK_BYTES = 4096
"""A soak is long enough once a leak of this many bytes a call would have shown."""

LEAK_HEADROOM = 2
"""Such a leak must come to this many times the least rise that counts, because the heap also wanders by itself."""

MIN_SHARE_OF_MEAN_GROWTH = 1 / 3
"""A leak grows in every part of a soak by this share of its mean rate. A cache that fills does not."""

# Comparisons between results.

MAX_ANSWER_SHIFT = 4.0
"""The model's answers have changed if they moved by more than this many times their noise."""

CHECKSUM_TOLERANCE = 1e-6
"""Two checksums of weights or inputs are equal within this relative error, for they are stored rounded."""

PIXEL_CHECKSUM_TOLERANCE = 1e-4
"""The same for a preprocessed image, which two releases of a library may round differently."""

ACCURACY_FALL_STANDARD_ERRORS = 2.4
"""With no budget, accuracy must fall by this many standard errors. Equally good models pass 99 times in 100."""

TWO_RESULTS_DEVIATIONS = 5
"""Two stored results took no turns with each other, so a change in speed must be this many deviations."""

HISTORY_SPEEDUP_DEVIATIONS = 2.5
"""A step in the speedup over eager must be this many times the noise from night to night."""

HISTORY_LATENCY_DEVIATIONS = 4.0
"""A step in latency must be larger, because a few slow nights of the machine move every case at once."""

HISTORY_MIN_STEP_PERCENT = 3.0
"""`history` reports no smaller step, because a quiet machine drifts by nearly as much."""

OLD_AFTER_NIGHTS = 10
"""A change that is this many nights old is still shown by `history`, and no longer fails it."""

NIGHTS_IN_A_ROW = 3
"""A step must last this many nights, so that one bad night is no step."""


def rms_limit(values: int) -> float:
    """For one image's part of an output. The fewer its values, the more their RMS scatters."""
    return float(RMS_LIMIT + (ONE_VALUE_LIMIT - RMS_LIMIT) / max(1, values) ** 0.5)


def worst_limit(values: int) -> float:
    """For its worst value. The noise is itself an estimate, so the worst of many grows as this root of their number."""
    return float(ONE_VALUE_LIMIT * max(1, values) ** (1 / (NOISE_RUNS + 1)))


def share_of_limit(rms: float, worst: float, mismatches: int, values: int) -> float:
    """Above 1, an output is wrong. `values` is how many an image has in it."""
    return float("inf") if mismatches else max(rms / rms_limit(values), worst / worst_limit(values))
