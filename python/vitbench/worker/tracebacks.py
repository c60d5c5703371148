"""The frames of an error, with the places in the model that an exporter was reading."""

import traceback

from vitbench.formats import FORMATS


def frames_of(error: BaseException) -> str:
    """Formats the frames of the error and then of its cause, so that the innermost come last."""
    lines = []
    for exception in filter(None, [error, error.__cause__]):
        lines += traceback.format_tb(exception.__traceback__)
        for frame, _ in traceback.walk_tb(exception.__traceback__):
            lines += [place for format in FORMATS.values() for place in format.symptoms.places(frame)]
    return "".join(lines)
