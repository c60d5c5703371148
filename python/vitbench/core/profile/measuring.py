"""Has a worker profile one timed case."""

from pathlib import Path

from vitbench.core.launching.launcher import Launcher
from vitbench.core.profile.times import Times
from vitbench.records.errors import Failure
from vitbench.records.evidence import Evidence
from vitbench.records.profile import Profile, ProfileJob
from vitbench.records.result import Latency
from vitbench.system import files


def profile_case(
    launcher: Launcher, evidence: Evidence, latency: Latency, *, shape: str | None = None, trace: Path | None = None
) -> Times | Failure:
    """Profiles a call at the timed shape or at a larger `shape`, and copies torch's trace to `trace` if given."""
    timing = next((large for large in latency.largest if large.shape == shape), None) or latency
    loadable, probe = evidence.loadable, 0 if isinstance(timing, Latency) else evidence.largest_shapes[timing.shape]
    assert loadable is not None and timing.median_us is not None
    made, cache = launcher.scratch() / "trace.json", launcher.toolchains[loadable.release].compiler_cache
    profile = launcher.ask(loadable, ProfileJob(loadable, probe, str(made), launcher.threads, str(cache)), Profile)
    if isinstance(profile, Failure):
        return profile
    if trace is not None:
        files.write_whole(trace, made.read_bytes())
    return Times.of(profile, timing.median_us, timing.median_us * (timing.speedup or 1))
