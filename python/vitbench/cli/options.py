"""Converts the flags that several commands share into the objects that the commands take."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence

from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline.pipeline import BaselineStep
from vitbench.core.planning.cases import Request
from vitbench.core.planning.selection import Selection, parse_margin, parse_selection
from vitbench.core.planning.specs import parse_model
from vitbench.core.planning.suites import load_suite
from vitbench.core.presenting.console import open_console
from vitbench.core.presenting.progress import ProgressDisplay
from vitbench.features.compare.nightly.baseline import StoredNights
from vitbench.features.compare.nightly.step import baseline_step
from vitbench.records.errors import UsageError
from vitbench.records.gate import parse_gate
from vitbench.records.waivers import parse_waivers
from vitbench.records.words import Verdict


def request_of(flags: argparse.Namespace, models: Sequence[str]) -> Request:
    return Request(
        models=tuple(parse_model(spec) for spec in models),
        suite=None if flags.suite is None else load_suite(flags.suite),
        flags=parse_selection({key: getattr(flags, key, None) for key in vars(Selection()) if key != "margin"}),
    )


def margin_of(flags: argparse.Namespace) -> float | None:
    try:
        return None if flags.margin is None else parse_margin(flags.margin)
    except UsageError as error:
        raise UsageError(f"Bad margin: {error}") from None


def baseline_of(flags: argparse.Namespace) -> BaselineStep | None:
    """Returns the pipeline step that compares a run with the results in --baseline, or None without that flag."""
    return None if flags.baseline is None else baseline_step(StoredNights.read(flags.baseline, accept=flags.accept))


def measure_options(flags: argparse.Namespace) -> MeasureOptions:
    fails_on_slow = Verdict.SLOW in parse_gate(flags.fail_on or []).fail_on
    return MeasureOptions(
        getattr(flags, "parity_only", False),
        flags.rounds,
        flags.threads,
        margin_of(flags),
        flags.cuda_graphs,
        callers=flags.callers,
        soak_seconds=flags.soak,
        patience_seconds=flags.patience,
        allow=parse_waivers(flags.allow or ()),
        max_startup_seconds=flags.max_startup,
        sides_must_beat_eager=fails_on_slow or getattr(flags, "accept", False),
    )


@contextlib.contextmanager
def progress_display() -> Iterator[ProgressDisplay]:
    with contextlib.closing(ProgressDisplay(open_console(stderr=True))) as display:
        yield display
