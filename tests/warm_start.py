"""Spares the tests most of their imports of torch, which would take longer than all else that they do.

`python warm_start.py ARGUMENTS…` is `vitbench ARGUMENTS…`, with one difference: each job server is forked from a
keeper that has made its imports in the same environment, and that stays for the next command. Every keeper has also
imported torch's exporter. `VITBENCH_TESTS_COLD=1` turns all this off, and the installed wheel never uses it.
"""

import contextlib
import fcntl
import functools
import gc
import hashlib
import importlib
import json
import os
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import time
import types
import typing
from pathlib import Path

FOLDER, OWNER = "VITBENCH_TESTS_KEEPERS", "VITBENCH_TESTS_OWNER"
"""The variables that name the folder for the keepers' sockets, and pytest's process."""
_OF_THE_EXPORTER = (
    *("torch._dynamo", "torch._export.serde.serialize", "torch.export._trace", "torch.utils.serialization"),
    *("networkx", "numpy.ma", "sympy.tensor.tensor", "sympy.physics.units"),
    "vitbench.core.reference.making",
)
_IDLE_SECONDS = 900
_READ_BY_IMPORTS = re.compile(
    r"(PATH|HOME|LANG|LC_|LD_|XDG_|PYTHON|GLIBC_|MALLOC_|G?OMP_|KMP_|OPENBLAS_|MKL_|(PY)?TORCH|TRITON_|CUDA_|HF_|TIMM_"
    r"|AOT|TRANSFORMERS_|VITBENCH_(IMPORT_PATH|TESTS)|SIMULATED_GPU_(?!FOLDER|BYTES|EXCLUSIVE))"
)
"""Commands that differ only in other variables share a keeper."""


class ForkedServer:
    """As much of `Popen` as vitbench uses of a job server."""

    def __init__(self, command, env, log, requests):
        python, _, boot, _, *modules = command
        self._link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        _connect(self._link, python, sorted({*modules, *_OF_THE_EXPORTER}), env)
        socket.send_fds(self._link, [json.dumps([boot, env]).encode()], [log, requests])

    def wait(self, timeout=None):
        if not select.select([self._link], [], [], timeout)[0]:
            raise subprocess.TimeoutExpired("a job server", timeout)

    def kill(self):
        """It ends by itself, once its requests are closed."""
        self._link.shutdown(socket.SHUT_RD)


def _start_server(command, **options):
    if "torch" not in command:
        return subprocess.Popen(command, **options)
    return ForkedServer(command, options["env"], options["stdout"].fileno(), *options["pass_fds"])


@contextlib.contextmanager
def _locked(address):
    with open(f"{address}.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _connect(link, python, modules, env):
    lasting = {name: value for name, value in env.items() if _READ_BY_IMPORTS.match(name)}
    name = hashlib.sha256(json.dumps([python, modules, lasting], sort_keys=True).encode()).hexdigest()[:16]
    address = Path(os.environ[FOLDER], name)
    with _locked(address), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        if not address.exists():
            listener.bind(str(address))
            listener.listen()
            subprocess.Popen(
                [python, "-I", __file__, "--keep", str(listener.fileno()), *modules],
                env={**lasting, "TMPDIR": str(address.parent)},
                cwd=address.parent,
                pass_fds=[listener.fileno()],
                start_new_session=True,
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL),
            )
        link.connect(str(address))


def _keep(listener, modules):
    sys.path[:0] = json.loads(os.environ["VITBENCH_IMPORT_PATH"])
    del globals()["__file__"]  # Or vitbench would count this file among the user's own code.
    gc.disable()
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    _remember_type_hints()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while _is_wanted(listener):
        with listener.accept()[0] as link:
            if os.fork() == 0:
                listener.close()
                with contextlib.suppress(BaseException):
                    _serve(link, modules)
                os._exit(1)


def _remember_type_hints():
    """`torch.export.load` asks for the same few, once for each record of a graph."""
    if serialize := sys.modules.get("torch._export.serde.serialize"):
        known = functools.cache(lambda cls: typing.get_type_hints(cls, vars(serialize.schema)))
        serialize.typing = types.SimpleNamespace(**{**vars(typing), "get_type_hints": lambda cls, **_: known(cls)})


def _is_wanted(listener):
    """Waits for the next command, unless pytest ends or none comes for long."""
    deadline = time.monotonic() + _IDLE_SECONDS
    while os.path.exists(f"/proc/{os.environ[OWNER]}") and time.monotonic() < deadline:
        if select.select([listener], [], [], 1)[0]:
            return True
    with _locked(address := listener.getsockname()):
        if not (came := bool(select.select([listener], [], [], 0)[0])):
            os.unlink(address)
    return came


def _serve(link, modules):
    message, (log, requests), _, _ = socket.recv_fds(link, 1 << 18, 2)
    boot, env = json.loads(message)
    os.setsid()
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(env)
    sys.argv = [boot, str(requests), *modules]
    runpy.run_path(boot, run_name="__main__")


def fork_the_servers():
    from vitbench.system import processes

    if FOLDER in os.environ:
        processes.subprocess = types.SimpleNamespace(**{**vars(subprocess), "Popen": _start_server})


def ignore_other_work():
    """Tests run side by side, and no outcome may depend on how long they keep each other waiting."""
    from vitbench.core.launching import rounds

    rounds.MAX_BUSY_SHARE = rounds.MAX_WAITING_SHARE = float("inf")


def vitbench():
    from vitbench.cli.main import main

    ignore_other_work()
    fork_the_servers()
    return main()


if __name__ == "__main__":
    sys.exit(_keep(socket.socket(fileno=int(sys.argv[2])), sys.argv[3:]) if sys.argv[1:2] == ["--keep"] else vitbench())
