"""Reports on routes that calibrate on the user's images: how many they used, and which layers stay in float."""

from collections.abc import Sequence

from vitbench.core.presenting import wording
from vitbench.core.presenting.plots import LEAST_DISTANCE, Plot, PlotAxis, Point, lay_out_plot, share_axis
from vitbench.records.result import CaseResult
from vitbench.records.words import listed

_MAX_LAYERS_LISTED = 24


def table(cases: Sequence[CaseResult]) -> list[list[str]]:
    """Returns the header and a row for each case that was calibrated on images, or nothing if there is none."""
    rows = [
        [
            wording.name(case),
            str(case.images_chosen_on),
            str(case.parity.loss.images) if case.parity and case.parity.loss else "",
            f"{len(case.mix.spared)} of {case.mix.layers}" if case.mix else "",
            str(case.mix.bits) if case.mix else "",
        ]
        for case in cases
        if case.images_chosen_on
    ]
    return (
        [["", "images that it was made with", "images that judged it", "layers in float", "bits"], *rows]
        if rows
        else []
    )


def notes(cases: Sequence[CaseResult]) -> list[str]:
    return [
        f"{wording.name(case)} leaves in float: {listed(case.mix.spared, _MAX_LAYERS_LISTED)}."
        for case in cases
        if case.mix and case.mix.spared
    ]


def plot(case: CaseResult) -> Plot | None:
    """Plots the search's steps, from all layers in int8 to the chosen mix of int8 and float."""
    assert case.mix is not None
    chosen, min_cosine = len(case.mix.spared), case.parity.loss.min_cosine if case.parity and case.parity.loss else None
    points = [
        Point(
            f"{step.spared} in float" if step.spared else "all int8",
            "good" if step.spared == chosen else "",
            max(1 - step.cosine, LEAST_DISTANCE),
            max(step.share_in_int8, 0.01),
        )
        for step in case.mix.path
        if step.spared <= chosen
    ]
    x_axis = share_axis("cosine with eager, on the worst image that it was made with", min_cosine)
    y_axis = PlotAxis("share of the multiplications in int8", "{:.0%}".format, 1.3)
    return lay_out_plot("from all-int8 to the choice", points, x_axis, y_axis, f"budget {min_cosine}", is_a_path=True)
