"""Imports libraries once, and forks a process for each job. It never runs a model itself.

Each job has a guardian process, which holds one end of a socket: the lifeline. When the host closes the other
end, or dies, the guardian kills the job with all that it started, and removes its temporary folder.
"""

import contextlib
import gc
import importlib
import json
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from vitbench.records.checkout import CHECKOUT_VARIABLE, Checkout
from vitbench.records.job import ANSWERS_FD, CONTROL_FD
from vitbench.worker.checkout import import_from
from vitbench.worker.read_only import forbid_writes


def serve(socket_fd: int, modules: Sequence[str]) -> NoReturn:
    """Imports the modules, then forks a guardian for each request on the socket until the host closes it."""
    sys.path[:0] = json.loads(os.environ.get("VITBENCH_IMPORT_PATH", "[]"))
    if checkout := _checkout():
        import_from(checkout)
    if os.environ.pop("VITBENCH_ONE_JOB", None):
        _run_job()
    gc.disable()
    for module in modules:
        with contextlib.suppress(Exception):  # The job that needs the module says what is wrong with it.
            importlib.import_module(module)
    gc.freeze()  # Or each job's first collection would copy every page that it shares with this process.
    gc.enable()
    requests = socket.socket(fileno=socket_fd)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        message, fds, _, _ = socket.recv_fds(requests, 1 << 17, 3)
        if not message:
            break
        if os.fork() == 0:
            with _never_returning():
                requests.close()
                _guard(json.loads(message), *fds)
        for fd in fds:
            os.close(fd)
    with contextlib.suppress(ChildProcessError):
        os.wait()  # With SIGCHLD ignored, this waits for every guardian.
    os._exit(0)


def _checkout() -> Checkout | None:
    described = os.environ.get(CHECKOUT_VARIABLE)
    return Checkout(**json.loads(described)) if described else None


@contextlib.contextmanager
def _never_returning() -> Iterator[None]:
    """Exits the process when the block ends, so that a forked child never returns to its parent's loop."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _guard(request: dict[str, Any], lifeline: int, answers: int, control: int) -> None:
    """Forks the job, waits until it ends or the lifeline closes, then kills its session and cleans up."""
    # A handler, unlike the default, interrupts the wait below as soon as the job ends.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    pid = os.fork()
    if pid == 0:
        with _never_returning():
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(answers, ANSWERS_FD)
            os.dup2(control, CONTROL_FD)
            for fd in (lifeline, answers, control, woken, wake):
                os.close(fd)
            _become(request)
    os.close(answers)
    os.close(control)
    with contextlib.suppress(OSError):
        os.write(lifeline, str(pid).encode())
        while os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
            if lifeline in select.select([lifeline, woken], [], [])[0]:
                break
            os.read(woken, 64)
    _kill_session(pid)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(OSError):
        os.write(lifeline, str(code).encode())
    shutil.rmtree(request["environment"]["TMPDIR"], ignore_errors=True)


def _kill_session(leader: int) -> None:
    """Kills every process in a session. A process group would not do: ninja gives each compiler its own."""
    killed, alive = set[int](), {leader}
    while alive:
        for pid in alive:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= alive
        alive = set(_session_pids(leader)) - killed


def _session_pids(session: int) -> Iterator[int]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if os.getsid(pid) == session:
                yield pid


def _become(request: dict[str, Any]) -> None:
    """Sets up this forked process's session, log, folder and environment, then runs the job in it."""
    os.setsid()
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(request["workdir"])
    os.environ.update(request["environment"])
    tempfile.tempdir = None
    with contextlib.suppress(OSError):  # When memory runs out, the kernel is to kill a job and not the host.
        Path("/proc/self/oom_score_adj").write_text("1000")
    if request["program"]:
        os.execv(request["program"][0], request["program"])
    if _cuda_has_started():
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "VITBENCH_ONE_JOB": "1"})
    _run_job()


def _cuda_has_started() -> bool:
    """A library that touches CUDA while it is imported leaves CUDA unusable in every fork."""
    return any(os.path.realpath(fd).startswith(("/dev/nvidia", "/dev/dxg")) for fd in Path("/proc/self/fd").iterdir())


def _run_job() -> NoReturn:
    from vitbench.worker.running import run

    if (checkout := _checkout()) and checkout.read_only:
        forbid_writes(checkout.read_only, checkout.writable)
    run(Path(os.environ["VITBENCH_JOB"]))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
