"""Talks to a launched process, and collects the events that it reports."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from vitbench.formats import FORMATS
from vitbench.records.errors import Cause, Failure
from vitbench.records.job import COMPILED, CoreJob
from vitbench.records.launch import Check, Compile, Observation, Purpose, Samples, Stage, Turn
from vitbench.records.limits import MAX_HELPER_THREAD_SHARE, MAX_SUBTRACTED_SHARE
from vitbench.system import diagnosis, machine, scheduler
from vitbench.system.cgroups import throttled_periods
from vitbench.system.processes import Process
from vitbench.system.workers import Workers

_MOST_COMPILING_TURNS = 16  # In a row. Twice torch's own limit on recompiles.
_WITHHELD = Failure(
    Cause.MACHINE,
    "It does not check its inputs, and would read beyond a smaller one. That can end other jobs on a GPU.",
    remedy="Never give it a smaller input than it was exported for.",
)


def with_line(observation: Observation, line: Mapping[str, Any]) -> Observation:
    """Returns the observation updated with one event of a healthy launch. The round decides which turns count."""
    match line["event"]:
        case "enter":
            return replace(observation, stage=Stage(line["stage"]), probe=line["probe"])
        case "check":
            return replace(observation, checks=(*observation.checks, msgspec.convert(line, Check)))
        case "withheld":
            return replace(
                observation, checks=(*observation.checks, Check(Stage(line["stage"]), line["probe"], failure=_WITHHELD))
            )
        case "loaded":
            return replace(observation, load_us=line["wall_us"])
        case "warm":
            return replace(
                observation,
                warm_up_calls=line["calls"],
                calls_until_steady=line["calls_until_steady"],
                startup_us=line["startup_us"],
            )
        case event if event == COMPILED:
            return replace(
                observation,
                compiles=(*observation.compiles, Compile(observation.stage, line["seconds"], observation.probe)),
            )
        case "memory":
            return replace(observation, peak_device_bytes=line["peak_device_bytes"])
    return observation


def other_libtorch(loaded: Sequence[str], torch_folder: str) -> Failure | None:
    """Returns a failure if the launch loaded libraries from another torch than the one that the result will name."""
    for file in loaded:
        expected = Path(torch_folder, "lib", Path(file).name)
        if expected.exists() and not expected.samefile(file):
            return Failure(
                Cause.MACHINE,
                f"The launch ran on {file}, which is not part of the torch in {torch_folder}.",
                remedy="Take that folder out of LD_PRELOAD and LD_LIBRARY_PATH, and run again.",
            )
    return None


def without_waiting(
    samples: Samples, running_us: Sequence[float], usage: scheduler.Usage, seconds: float, job: CoreJob
) -> Samples:
    """Takes the wait for a core out of a turn's samples, or else says what share of the turn it was.

    On a busy machine a long call is interrupted and a short one is not, so the wait does not cancel in a ratio.
    It can be subtracted only where one thread does the work. Other threads and a GPU go on while that one waits.
    """
    ran = usage.main_ran + usage.others_ran
    if running_us and job.device == "cpu" and usage.others_ran <= MAX_HELPER_THREAD_SHARE * ran:
        is_crowded = sum(running_us) < (1 - MAX_SUBTRACTED_SHARE) * sum(samples.wall_us)
        return replace(samples, wall_us=tuple(running_us), lost_share=float(is_crowded))
    # Threads that share a core wait for each other too, but then leave none of its time unused.
    available = job.threads * seconds
    return replace(samples, lost_share=max(0, min(usage.waited, available - ran) / available))


class Launch:
    def __init__(
        self,
        process: Process,
        workers: Workers,
        model_files: Sequence[str],
        torch_folder: str,
        job: CoreJob,
    ) -> None:
        # The core can read neither the allocator nor the stream of another runtime, so those GPU figures are dropped.
        self._job, self._on_libtorch = job, not FORMATS[job.format].has_own_runtime
        self._waits_to_load = False
        self._gpu_at_failure: Mapping[str, Any] | None = None
        self.seen = Observation()
        """What has been observed so far."""
        self._process, self._workers, self._model_files = process, workers, model_files
        self._torch_folder, self._ended = torch_folder, False

    def wait_until_started(self) -> None:
        """Waits until the process has started. It is for a launch that was told to wait before it loads its case."""
        self._waits_to_load = self._follow(until=lambda line: line["event"] == "started") is not None

    def wait_until_warm(self) -> None:
        if self._waits_to_load:
            self._process.tell("load")
        self._follow(until=lambda _: self.seen.stage is Stage.TIMING)

    def pin(self, cores: Sequence[int]) -> None:
        for thread in scheduler.threads_of(self._process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, cores)

    def take(self, turn: Turn) -> Samples | None:
        """Times one turn, and repeats it if the case compiled during it. Returns None once the launch has failed."""
        for _ in range(_MOST_COMPILING_TURNS):
            compiles, samples = len(self.seen.compiles), self._take_once(turn)
            if samples is None or len(self.seen.compiles) == compiles:
                return samples
        reason, remedy = "It compiles anew in every turn.", "Run the model with TORCH_LOGS=recompiles to see why."
        self._end(Failure(Cause.RAISED, reason, remedy=remedy))
        return None

    def _take_once(self, turn: Turn) -> Samples | None:
        if self._ended:
            return None
        if turn.purpose is Purpose.MEMORY:
            self._note_peak_memory()  # Measuring a call's memory resets it.
        pid, throttled = self._process.pid, throttled_periods()
        before, start = scheduler.usage_of(pid), time.monotonic()
        probe = f" {turn.shape.probe} {turn.shape.probes_file}" if turn.shape else ""
        self._process.tell(f"{turn.dropped_calls} {turn.least_calls} {turn.least_us} {turn.purpose}{probe}")
        if (line := self._follow(until=lambda line: line["event"] not in (COMPILED, "enter"))) is None:
            return None
        seconds, samples = time.monotonic() - start, msgspec.convert(line, Samples)
        samples = without_waiting(
            samples, line.get("running_us", ()), scheduler.usage_of(pid).since(before), seconds, self._job
        )
        if not self._on_libtorch:
            is_seen = samples.added_bytes is not None and "kept_bytes" in line
            with_its_arena = line["added_bytes"] + line["kept_bytes"] if is_seen else None
            samples = replace(samples, enqueue_us=(), device_us=(), added_bytes=with_its_arena)
        return replace(samples, lost_share=1.0) if throttled_periods() > throttled else samples

    def run_remaining_checks(self) -> None:
        """Ends the turns at the timed shape, and waits until the launch can take turns at others."""
        self._note_peak_memory()
        self.ask("next", until=lambda line: line["event"] == "checked")

    def _note_peak_memory(self) -> None:
        if self.seen.stage is Stage.TIMING and not self._ended and self.seen.peak_host_bytes is None:
            self.seen = replace(self.seen, peak_host_bytes=machine.peak_resident_bytes(self._process.pid))

    def ask(self, request: str, until: Callable[[Mapping[str, Any]], bool]) -> Mapping[str, Any] | None:
        """Sends a request, and returns the last line of the reply, or None once the launch has failed."""
        if self._ended:
            return None
        self._process.tell(request)
        return self._follow(until)

    def finish(self) -> Observation:
        self._note_peak_memory()
        self._process.close_control()
        self._follow(until=lambda _: False)
        return self.seen if self._on_libtorch else replace(self.seen, peak_device_bytes=None)

    def close(self) -> None:
        self._process.close()

    def _follow(self, until: Callable[[Mapping[str, Any]], bool]) -> Mapping[str, Any] | None:
        """Handles events until one satisfies `until`, and returns that one. Returns None if the launch ends first."""
        deadline = self._workers.deadline(self._process)
        try:
            while not self._ended:
                if (line := self._process.next_line(deadline)) is None:
                    self._end(diagnosis.ended(self._process.exit_code, self._process.output()))
                elif line["event"] == "done":
                    # A deployment would notice a crash on the way out, too.
                    code = self._process.wait(deadline)
                    self._end(diagnosis.ended(code, self._process.output()) if code else None)
                elif line["event"] == "libtorch":
                    if (failure := other_libtorch(line["files"], self._torch_folder)) is not None:
                        self._end(failure)
                elif line["event"] == "gpu":
                    self._gpu_at_failure = line["gpu"]
                elif line["event"] == "raised":
                    self._end(self._raised({**line, "gpu": self._gpu_at_failure or line.get("gpu")}))
                elif line["event"] == "refusal":
                    refusal = Check(Stage(line["stage"]), line["probe"], failure=self._raised(line))
                    self.seen = replace(self.seen, checks=(*self.seen.checks, refusal))
                else:
                    self.seen = with_line(self.seen, line)
                    if until(line):
                        return line
        except TimeoutError:
            self._end(diagnosis.timed_out(self._workers.timeout_seconds, self._process.output()))
        return None

    def _raised(self, line: Mapping[str, Any]) -> Failure:
        return diagnosis.raised(line, self._workers.workdir, self._model_files, self._process.output())

    def _end(self, failure: Failure | None) -> None:
        """Closes the launch and records its failure. One from before the artifact was loaded is the machine's."""
        is_untouched = self.seen.stage is Stage.START  # Nothing of the artifact has been loaded yet.
        if (
            failure is not None
            and is_untouched
            and failure.cause is not Cause.UNAVAILABLE
            and not failure.cause.blameless
        ):
            failure = replace(failure, cause=Cause.MACHINE, remedy=failure.remedy or "Run `vitbench doctor`.")
        self.seen, self._ended = replace(self.seen, failure=failure), True
        self._process.close()
