"""The JSON that pytest-benchmark saves. Its readers follow the mean, so each round is one launch's median."""

import json
import statistics
from importlib import metadata
from typing import Any

from pytest_benchmark.stats import Stats

from vitbench.records.case import size_text
from vitbench.records.gate import Gate
from vitbench.records.result import CaseResult, Result


def rounds_seconds(case: CaseResult) -> list[float]:
    """Returns each launch's median latency in seconds."""
    launches = case.latency.launches if case.latency else ()
    return [statistics.median(launch.wall_us) / 1e6 for launch in launches if launch.wall_us]


def group_of(case: CaseResult) -> str:
    parts = [case.model, case.device, case.precision, f"b{case.batch}", size_text(case.size), case.variant]
    return " ".join(str(part) for part in parts if part)


def extra_info(case: CaseResult) -> dict[str, Any]:
    speedup, error = case.latency and case.latency.speedup, case.parity and case.parity.error
    accuracy = case.accuracy
    scores = (
        {"accuracy": {key: getattr(accuracy, key) for key in ("images", "eager", "file", "drop_interval")}}
        if accuracy
        else {}
    )
    return {"verdict": case.verdict, "route": case.route, "speedup": speedup, "error": error, **scores}


def render(result: Result, gate: Gate) -> str:
    environment = result.environment
    named = [(f"{case.id} [{release.label}]", case) for release in result.releases for case in release.cases]
    document = {
        "machine_info": {
            "cpu": {"brand_raw": environment.cpu or ""},
            "python_version": environment.python or "",
            "device_name": environment.device_name,
            "torch": environment.torch,
        },
        "commit_info": {"id": environment.commit or "unversioned", "dirty": False},
        "benchmarks": [
            _benchmark(name, case)
            for name, case in named or [(case.id, case) for case in result.cases]
            if rounds_seconds(case)
        ],
        "datetime": result.created.replace("Z", "+00:00"),
        "version": metadata.version("pytest-benchmark"),
    }
    return json.dumps(document, indent=1) + "\n"


def _benchmark(name: str, case: CaseResult) -> dict[str, Any]:
    stats = Stats()
    for seconds in rounds_seconds(case):
        stats.update(seconds)
    return {
        "group": group_of(case),
        "name": name,
        "fullname": name,
        "params": {"format": case.format, "batch": case.batch, "precision": case.precision},
        "param": case.format,
        "extra_info": extra_info(case),
        "options": {},
        "stats": {**stats.as_dict(), "data": stats.data, "iterations": 1},
    }
