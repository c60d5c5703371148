"""Runs jobs as forked processes. worker/server.py is the other end."""

import contextlib
import json
import os
import select
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vitbench.records.errors import UsageError
from vitbench.system.files import PACKAGE

_START_TIMEOUT_SECONDS = 300
_LOG_TAIL_BYTES = 16_000  # Enough for what stands above a C++ backtrace.


class StoppedError(Exception):
    """The command is ending, so this job's outcome should be ignored."""


class Process:
    """A running job. Its deadline applies to each wait, so the time that it sleeps between turns does not count."""

    def __init__(self, server: "Server", folder: Path, lifeline: socket.socket, answers: int, control: int) -> None:
        self._server, self._folder, self._lifeline, self._answers = server, folder, lifeline, answers
        self._control = os.fdopen(control, "wb", buffering=0)
        self._buffer = b""
        self._pid: int | None = None
        self.exit_code: int | None = None

    @property
    def pid(self) -> int:
        """Waits for the job to start. The server's imports are not on the job's deadline."""
        if self._pid is None:
            self._lifeline.settimeout(_START_TIMEOUT_SECONDS)
            self._pid = self._receive()
            if self._pid is None:
                raise UsageError(
                    f"{self._server.python} did not start a job. Reinstall torch in it.\n{self._server.output()}"
                )
        return self._pid

    def next_line(self, deadline: float) -> dict[str, Any] | None:
        """Returns the next JSON line, or None if the job has ended. Raises TimeoutError past the monotonic deadline."""
        while True:
            line, newline, rest = self._buffer.partition(b"\n")
            if newline:
                self._buffer = rest
                with contextlib.suppress(ValueError):  # A crash may cut a line short.
                    return dict(json.loads(line))
            elif (self.exit_code is not None and not select.select([self._answers], [], [], 0)[0]) or not self._read(
                deadline
            ):
                return None

    def _read(self, deadline: float) -> bool:
        """Buffers more of the job's answers, or waits for its exit. Returns False once nothing more can arrive."""
        watched: list[Any] = [self._answers] if self.exit_code is not None else [self._answers, self._lifeline]
        ready = select.select(watched, [], [], max(0.0, deadline - time.monotonic()))[0]
        if not ready:
            raise TimeoutError
        if self._answers in ready and (data := os.read(self._answers, 1 << 16)):
            self._buffer += data
            return True
        more = self.exit_code is None
        self.wait(deadline)
        return more

    def wait(self, deadline: float) -> int:
        if self.exit_code is None:
            self._lifeline.settimeout(max(0.001, deadline - time.monotonic()))
            code = self._receive(timeout_is_error=True)
            self.exit_code = -9 if code is None else code
        return self.exit_code

    def _receive(self, *, timeout_is_error: bool = False) -> int | None:
        """Receives a number from the server: first the job's pid, then its exit code. Returns None if none came."""
        try:
            message = self._lifeline.recv(64)
        except TimeoutError:
            if timeout_is_error:
                raise
            message = b""
        except OSError:
            message = b""
        self._server.raise_if_stopped()
        return int(message) if message else None

    def tell(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # The next read reports that the job has ended.
            self._control.write(f"{line}\n".encode())

    def close_control(self) -> None:
        self._control.close()

    def output(self) -> str:
        """Returns the end of what the job printed."""
        return _tail(self._folder / "log")

    def kill(self) -> None:
        """Asks the server to kill the job, by closing this end of the job's socket for writing."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Kills the job and waits until it is gone, so that it cannot disturb the next measurement."""
        if self._lifeline.fileno() < 0:
            return
        self.kill()
        self._lifeline.settimeout(30)
        with contextlib.suppress(OSError):
            while self._lifeline.recv(64):
                pass
        self._lifeline.close()
        self._control.close()
        os.close(self._answers)
        self._server.forget(self)
        shutil.rmtree(self._folder, ignore_errors=True)


class Server:
    """An interpreter that has imported some modules, and forks a fresh process for each job."""

    def __init__(self, python: str, modules: Sequence[str], scratch: Path, environment: Mapping[str, str]) -> None:
        self.python, self.scratch = python, scratch
        self._lock, self._stopped = threading.Lock(), False
        self._running: set[Process] = set()
        self._requests, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        command = [python, "-I", str(PACKAGE / "worker" / "boot.py"), str(theirs.fileno()), *modules]
        with theirs, (scratch / "log").open("wb") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**environment, "TMPDIR": str(scratch)},
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C goes to the host alone, which then ends the jobs in order.
            )

    def start(
        self, folder: Path, workdir: Path, environment: Mapping[str, str], program: Sequence[str] = ()
    ) -> Process:
        """Runs the program, or else the job that `VITBENCH_JOB` names. `folder` is the job's own."""
        (folder / "tmp").mkdir()
        request = {
            "program": list(program),
            "workdir": str(workdir),
            "log": str(folder / "log"),
            "environment": {**environment, "TMPDIR": str(folder / "tmp")},
        }
        lifeline, their_lifeline = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        (answers, their_answers), (their_control, control) = os.pipe(), os.pipe()
        process = Process(self, folder, lifeline, answers, control)
        theirs = [their_lifeline.detach(), their_answers, their_control]
        with self._lock:
            self._running.add(process)
            with contextlib.suppress(OSError):  # A server that has died shows when the job does not start.
                socket.send_fds(self._requests, [json.dumps(request).encode()], theirs)
        for fd in theirs:
            os.close(fd)
        return process

    def output(self) -> str:
        return _tail(self.scratch / "log")

    def forget(self, process: Process) -> None:
        with self._lock:
            self._running.discard(process)

    def raise_if_stopped(self) -> None:
        if self._stopped:
            raise StoppedError

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            running = list(self._running)
            self._requests.close()
        for process in running:
            process.kill()
        try:
            self._process.wait(timeout=5 if running else 0.05)
        except subprocess.TimeoutExpired:
            self._process.kill()  # It is still importing.
            self._process.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _tail(file: Path) -> str:
    with contextlib.suppress(OSError), file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - _LOG_TAIL_BYTES))
        return stream.read().decode(errors="replace").strip()
    return ""
