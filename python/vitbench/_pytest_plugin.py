"""The `vitbench` fixture. pytest loads this in every run, so the rest is imported only once a test asks for it."""

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from vitbench.api import Outcome


@pytest.fixture(name="vitbench")
def vitbench_fixture(request: pytest.FixtureRequest, benchmark: Any) -> Callable[..., "Outcome"]:
    """`vitbench.measure`, which also fails the test as the command would, and gives pytest-benchmark the timings."""

    def call(model: Any, **options: Any) -> "Outcome":
        __tracebackhide__ = True
        from vitbench.api import measure

        if (cache := getattr(request.config, "cache", None)) is not None:
            options.setdefault(
                "artifacts", cache.mkdir("vitbench") / hashlib.sha256(request.node.nodeid.encode()).hexdigest()[:12]
            )
        benchmark._mode = "vitbench"  # Or it warns that it was not used.
        outcome = measure(model, **options)
        if not benchmark.disabled:
            _record(benchmark, outcome)
        if outcome.exit_code:
            pytest.fail(outcome.text, pytrace=False)
        return outcome

    return call


def _record(benchmark: Any, outcome: "Outcome") -> None:
    """pytest-benchmark has no public way to take timings that were made elsewhere."""
    import msgspec

    from vitbench.records.result import Result
    from vitbench.reporting import pytest_benchmark as report

    for case in msgspec.convert(outcome.result, Result).cases:
        if seconds := report.rounds_seconds(case):
            entry = benchmark._make_stats(1)
            entry.name, entry.fullname = f"{benchmark.name}[{case.id}]", f"{benchmark.fullname}[{case.id}]"
            entry.group, entry.extra_info = benchmark.group or report.group_of(case), report.extra_info(case)
            for each in seconds:
                entry.update(each)
