"""Starts the jobs of one interpreter."""

import contextlib
import json
import os
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from vitbench.formats import FORMATS
from vitbench.records.case import Source
from vitbench.records.checkout import CHECKOUT_VARIABLE, Checkout
from vitbench.records.errors import Failure
from vitbench.records.job import PROGRESS, TUNING, GpuUse, Job
from vitbench.records.words import Word
from vitbench.system import diagnosis
from vitbench.system.locks import GpuLock
from vitbench.system.processes import Process, Server, StoppedError
from vitbench.system.scratch import Scratch

T = TypeVar("T")

_LIBRARIES = {Source.TIMM: "timm", Source.TORCHVISION: "torchvision", Source.HF: "transformers.modeling_utils"}
_EXPORTER = {"torch._dynamo", "torch._export.serde.serialize", "torch.export._trace"}
_LAUNCH, _REFERENCE = "vitbench.worker.launch", "vitbench.core.reference.making"
_ENVIRONMENT = {
    # Idle OpenMP threads must be asleep by the time that the next launch takes its turn.
    "GOMP_SPINCOUNT": "30000",
    "KMP_BLOCKTIME": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    # It would turn TF32 on whatever the precision says.
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",
    **{format.input_check.variable: "0" for format in FORMATS.values() if format.input_check},
}
# With small pages, where the weights land in memory changes a launch's speed by several percent. Huge pages avoid that.
# The thresholds are fixed at the highest that glibc reaches by itself, so they do not depend on earlier allocations.
ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=67108864"
}
_FORMAT_VARIABLES = {name: value for format in FORMATS.values() for name, value in format.environment.items()}


def job_variables() -> dict[str, str]:
    """Returns every job's environment variables. A user's own GLIBC_TUNABLES replaces ours."""
    return {**ALLOCATOR, **_FORMAT_VARIABLES, **os.environ, **_ENVIRONMENT}


class Imported(Word):
    """Says which modules are already imported when a job starts."""

    NOTHING = "nothing"
    TORCH = "torch"
    MODELS = "models"


class Workers:
    def __init__(self, python: str, timeout_seconds: float, workdir: Path | None = None) -> None:
        self.python, self.timeout_seconds, self.workdir = python, timeout_seconds, workdir or Path.cwd()
        self.gpu_locks: Sequence[GpuLock] = ()  # In torch's order, once it is known which GPUs it sees.
        self.checkout: Checkout | None = None  # Its servers must be renewed once this is set.
        self._libraries: set[str] = set()
        self._expected = {Imported.MODELS}
        self._servers: dict[Imported, Server] = {}
        self._scratch = Scratch()
        self._lock, self._stopped = threading.Lock(), False

    def expect(self, sources: Iterable[Source], *, exports: bool = True, loads_in_python: bool = False) -> None:
        """Registers the libraries that jobs will import, so they are imported once. An omission only costs time."""
        self._libraries |= {_LIBRARIES[source] for source in sources if source in _LIBRARIES}
        self._libraries |= _EXPORTER if exports or loads_in_python else set()
        self._expected |= {Imported.TORCH} if loads_in_python else set()

    def prepare(self) -> None:
        """Starts the expected servers, so that they import their modules while the host does something else."""
        for imported in self._expected:
            self._server(imported)

    def start(self, job: Job, imported: Imported, environment: Mapping[str, str] | None = None) -> Process:
        server = self._server(imported)
        folder = Path(tempfile.mkdtemp(dir=server.scratch))
        (folder / "job").write_bytes(pickle.dumps(job, protocol=4))
        defaults = {"VITBENCH_JOB": str(folder / "job"), "TORCHINDUCTOR_CACHE_DIR": str(folder / "tmp" / "inductor")}
        return server.start(folder, self.workdir, {**defaults, **(environment or {})})

    def start_program(
        self, program: Sequence[str], job_file: bytes | None = None, environment: Mapping[str, str] | None = None
    ) -> Process:
        """Starts a program as a job. `job_file` is written to disk, and its path is added to the arguments."""
        server = self._server(Imported.NOTHING)
        folder = Path(tempfile.mkdtemp(dir=server.scratch))
        if job_file is not None:
            (folder / "job.json").write_bytes(job_file)
            program = [*program, str(folder / "job.json")]
        return server.start(folder, self.workdir, environment or {}, program)

    def call(
        self,
        job: Job,
        answer: type[T],
        imported: Imported = Imported.MODELS,
        model_files: Sequence[str] | None = None,
        environment: Mapping[str, str] | None = None,
        advance: Callable[[int, int], None] = lambda done, steps: None,
    ) -> T | Failure:
        """Runs a job to its end. Returns its answer, or a `Failure` if it raised, crashed or timed out."""
        with (
            self.using(job.runs_on, job.gpu_use),
            contextlib.closing(self.start(job, imported, environment)) as process,
        ):
            try:
                line = self._last_line(process, job.runs_on, advance)
            except TimeoutError:
                return diagnosis.timed_out(self.timeout_seconds, process.output())
            if line is None:
                return diagnosis.ended(process.exit_code, process.output())
            if line["event"] == "raised":
                return diagnosis.raised(line, self.workdir, model_files, process.output())
            return msgspec.convert(line["answer"], answer)

    def gpu_lock(self, device: str) -> GpuLock | None:
        index = int(device.partition(":")[2] or 0)
        return self.gpu_locks[index] if device != "cpu" and index < len(self.gpu_locks) else None

    def using(self, device: str, use: GpuUse = GpuUse.RUNNING) -> AbstractContextManager[None]:
        """Returns the device's GPU lock, to be held for as long as a job is alive. On the CPU it does nothing."""
        lock = self.gpu_lock(device)
        return contextlib.nullcontext() if lock is None else lock.held_for(use)

    def _last_line(self, process: Process, device: str, advance: Callable[[int, int], None]) -> dict[str, Any] | None:
        """Returns the job's final line. Until then, passes on its progress, and gives a compile the GPU when it asks.

        Each progress report restarts the deadline. The wait for sole use of the GPU does not count towards it.
        """
        deadline, lock = self.deadline(process), self.gpu_lock(device)
        while (line := process.next_line(deadline)) and line["event"] in (TUNING, PROGRESS):
            if line["event"] == PROGRESS:
                advance(line["done"], line["steps"])
                deadline = self.deadline(process)
                continue
            wait_start = time.monotonic()
            with contextlib.nullcontext() if lock is None else lock.tuning():
                deadline += time.monotonic() - wait_start
                process.tell("go")
                process.next_line(deadline)
        return line

    def scratch(self) -> Path:
        """Creates a temporary folder that is removed when the workers close."""
        return Path(tempfile.mkdtemp(dir=self._scratch.folder))

    def named_scratch(self, name: str) -> Path:
        """Returns a temporary folder, which is the same one for the same name."""
        (folder := self._scratch.folder / name).mkdir(exist_ok=True)
        return folder

    def deadline(self, process: Process) -> float:
        assert process.pid  # The clock starts when the job does.
        return time.monotonic() + self.timeout_seconds

    def renew(self) -> None:
        """Stops the servers, so that new ones start. Forks share a server's memory layout, which affects speed."""
        with self._lock:
            servers, self._servers = self._servers, {}
        for server in servers.values():
            server.stop()

    def stop(self) -> None:
        """Ends every job, and starts no other."""
        self._stopped = True
        self.renew()

    def raise_if_stopped(self) -> None:
        if self._stopped:
            raise StoppedError

    def close(self) -> None:
        self.stop()
        self._scratch.close()

    def _server(self, imported: Imported) -> Server:
        modules = {
            Imported.NOTHING: [],
            Imported.TORCH: ["torch", _LAUNCH],
            Imported.MODELS: ["torch", *sorted(self._libraries), _LAUNCH, _REFERENCE],
        }[imported]
        with self._lock:
            self.raise_if_stopped()
            if imported not in self._servers:
                # `-I` drops PYTHONPATH and the user's site folder, where this very torch may be installed.
                path = [folder for folder in sys.path[1:] if folder] if self.python == sys.executable else []
                environment = {**job_variables(), "VITBENCH_IMPORT_PATH": json.dumps(path)}
                environment |= {CHECKOUT_VARIABLE: json.dumps(vars(self.checkout))} if self.checkout else {}
                self._servers[imported] = Server(self.python, modules, self.scratch(), environment)
            return self._servers[imported]
