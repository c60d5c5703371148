"""Follows the answers of a launch."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from vitbench.host import diagnosis, machine
from vitbench.host.processes import Process
from vitbench.host.workers import Workers
from vitbench.records.errors import Cause, Failure
from vitbench.records.launch import Check, LaunchRecord, Output, Stage, Turn


def note(record: LaunchRecord, line: Mapping[str, Any]) -> None:
    """Takes down one line of a launch that is going well."""
    match line["event"]:
        case "enter":
            record.stage, record.probe = Stage(line["stage"]), line["probe"]
        case "eager":
            record.eager[line["probe"]] = msgspec.convert(line["outputs"], tuple[Output, ...])
            if "swapped" in line:
                record.swapped[line["probe"]] = msgspec.convert(line["swapped"], tuple[Output, ...])
        case "check":
            record.checks.append(msgspec.convert(line, Check))
        case "loaded":
            record.load_us = line["wall_us"]
        case "warm":
            record.warm_up_calls, record.calls_until_steady = line["calls"], line["calls_until_steady"]
        case "turn":
            record.turns.append(line["wall_us"])
            record.replays += [line["replay_us"]] if "replay_us" in line else []
            record.enqueue_us += line.get("enqueue_us", [])
        case "device":
            record.device_us = line["device_us"]
        case "energy":
            record.sustained_call_us = line["call_us"]
        case "memory":
            record.peak_device_bytes = line["peak_device_bytes"]


def other_libtorch(loaded: Sequence[str], torch_folder: str) -> Failure | None:
    """Refuses a launch that runs on other libraries than those of the torch that the result will name."""
    for file in loaded:
        own = Path(torch_folder, "lib", Path(file).name)
        if own.exists() and not own.samefile(file):
            return Failure(
                Cause.MACHINE,
                f"The launch ran on {file}, which is not part of the torch in {torch_folder}.",
                remedy="Take that folder out of LD_PRELOAD and LD_LIBRARY_PATH, and run again.",
            )
    return None


class Launch:
    def __init__(self, process: Process, workers: Workers, model_files: Sequence[str], torch_folder: str) -> None:
        self.record = LaunchRecord()
        self._process, self._workers, self._model_files = process, workers, model_files
        self._torch_folder, self._ended, self._lines = torch_folder, False, 0

    def wait_until_warm(self) -> None:
        self._follow(until=lambda: self.record.stage is Stage.TIMING)

    def pin(self, cores: Sequence[int]) -> None:
        with contextlib.suppress(FileNotFoundError):
            for thread in os.listdir(f"/proc/{self._process.pid}/task"):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread), cores)

    def take(self, turn: Turn) -> None:
        before = self._lines
        if not self._ended:
            self._process.tell(f"{turn.dropped_calls} {turn.least_calls} {turn.least_us} {turn.purpose}")
            self._follow(until=lambda: self._lines > before)

    def finish(self) -> None:
        if self.record.stage is Stage.TIMING and not self._ended:
            self.record.peak_host_bytes = machine.peak_resident_bytes(self._process.pid)
        self._process.say_no_more()
        self._follow(until=lambda: False)

    def close(self) -> None:
        self._process.close()

    def _follow(self, until: Callable[[], bool]) -> None:
        deadline = self._workers.deadline(self._process)
        try:
            while not self._ended and not until():
                if (line := self._process.next_line(deadline)) is None:
                    self._end(diagnosis.ended(self._process.exit_code, self._process.output()))
                elif line["event"] == "done":
                    # A deployment would notice a crash on the way out, too.
                    code = self._process.wait(deadline)
                    self._end(diagnosis.ended(code, self._process.output()) if code else None)
                elif line["event"] == "libtorch":
                    if (failure := other_libtorch(line["files"], self._torch_folder)) is not None:
                        self._end(failure)
                elif line["event"] == "raised":
                    self._end(self._raised(line))
                elif line["event"] == "refusal":
                    self.record.checks.append(Check(Stage(line["stage"]), line["probe"], failure=self._raised(line)))
                else:
                    note(self.record, line)
                    self._lines += 1
        except TimeoutError:
            self._end(diagnosis.timed_out(self._workers.timeout_seconds, self._process.output()))

    def _raised(self, line: Mapping[str, Any]) -> Failure:
        return diagnosis.raised(line, self._workers.workdir, self._model_files, self._process.output())

    def _end(self, failure: Failure | None) -> None:
        if failure is not None and self.record.stage is Stage.START and not failure.cause.blameless:
            # Nothing of the artifact has been touched yet.
            failure = dataclasses.replace(
                failure, cause=Cause.MACHINE, remedy=failure.remedy or "Run `vitbench doctor`."
            )
        self.record.failure, self._ended = failure, True
        self._process.close()
