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
    launcher: Launcher, evidence: Evidence, latency: Latency, *, at_largest: bool = False, trace: Path | None = None
) -> Times | Failure:
    """Profiles a call at the timed shape or at the largest, and copies torch's trace to `trace` if that is given."""
    loadable, timing = evidence.loadable, latency.largest if at_largest and latency.largest else latency
    assert loadable is not None and timing.median_us is not None
    probe = (evidence.largest_probe or 0) if timing is not latency else 0
    made, cache = launcher.scratch() / "trace.json", launcher.toolchains[loadable.release].compiler_cache
    profile = launcher.ask(loadable, ProfileJob(loadable, probe, str(made), launcher.threads, str(cache)), Profile)
    if isinstance(profile, Failure):
        return profile
    if trace is not None:
        files.write_whole(trace, made.read_bytes())
    return Times.of(profile, timing.median_us, timing.median_us * (timing.speedup or 1))
