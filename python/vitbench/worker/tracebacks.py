"""The frames of an error, with the places in the model that an exporter was reading."""

import traceback

from vitbench.formats import FORMATS


def frames_of(error: BaseException) -> str:
    """Those of the error and then of its cause, so that the innermost come last."""
    lines = []
    for each in filter(None, [error, error.__cause__]):
        lines += traceback.format_tb(each.__traceback__)
        for frame, _ in traceback.walk_tb(each.__traceback__):
            lines += [place for format in FORMATS.values() for place in format.symptoms.places(frame)]
    return "".join(lines)
