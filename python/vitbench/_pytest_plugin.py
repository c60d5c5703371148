"""The `vitbench` fixture. pytest loads this in every run, so the rest is imported only once a test asks for it."""

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from vitbench.api import Outcome


@pytest.fixture(name="vitbench")
def vitbench_fixture(request: pytest.FixtureRequest, benchmark: Any) -> "_Fixture":
    """Provides `vitbench(...)`, which calls `vitbench.measure`, and `vitbench.check(...)`.

    Both also fail the test as the command would, and give pytest-benchmark the timings.
    """
    return _Fixture(request, benchmark)


class _Fixture:
    def __init__(self, request: pytest.FixtureRequest, benchmark: Any) -> None:
        self._request, self._benchmark = request, benchmark

    def __call__(self, model: Any, **options: Any) -> "Outcome":
        __tracebackhide__ = True
        from vitbench.api import measure

        if (cache := getattr(self._request.config, "cache", None)) is not None:
            name = hashlib.sha256(self._request.node.nodeid.encode()).hexdigest()[:12]
            options.setdefault("artifacts", cache.mkdir("vitbench") / name)
        return self._run_or_fail(lambda: measure(model, **options))

    def check(self, files: Any, **options: Any) -> "Outcome":
        __tracebackhide__ = True
        from vitbench.api import check

        return self._run_or_fail(lambda: check(files, **options))

    def _run_or_fail(self, command: Callable[[], "Outcome"]) -> "Outcome":
        """Runs the command, gives its timings to pytest-benchmark, and fails the test on a nonzero exit code."""
        __tracebackhide__ = True
        self._benchmark._mode = "vitbench"  # Otherwise pytest-benchmark warns that its fixture was not used.
        outcome = command()
        if not self._benchmark.disabled:
            _record(self._benchmark, outcome)
        if outcome.exit_code:
            text = outcome.text.strip()  # It ends in the verdict, and pytest's summary shows the first line.
            pytest.fail(f"{text.splitlines()[-1]}\n\n{text}", pytrace=False)
        return outcome


def _record(benchmark: Any, outcome: "Outcome") -> None:
    """Adds each case's timings to pytest-benchmark, which has no public way to take timings made elsewhere."""
    import msgspec

    from vitbench.records.result import Result
    from vitbench.reports import pytest_benchmark as report

    for case in msgspec.convert(outcome.result, Result).cases:
        if seconds := report.rounds_seconds(case):
            entry = benchmark._make_stats(1)
            entry.name, entry.fullname = f"{benchmark.name}[{case.id}]", f"{benchmark.fullname}[{case.id}]"
            entry.group, entry.extra_info = benchmark.group or report.group_of(case), report.extra_info(case)
            for median in seconds:
                entry.update(median)
