"""Runs functions as tasks of a Ray cluster."""

import contextlib
import importlib.util
import itertools
import logging
import os
import site
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from vitbench.formats import FORMATS
from vitbench.records.errors import UsageError
from vitbench.system import machine
from vitbench.system.processes import StoppedError
from vitbench.system.scratch import Scratch

T = TypeVar("T")
_MOST_CPUS, _RETRIES = 4, 3
_OBJECT_STORE_BYTES = 100 << 20
_POLL_SECONDS = 0.5
_POLLS_A_LOOK_AT_THE_NODES = 10
_PASSED_ON = (
    *("TORCH", "PYTORCH_", "HF_", "TIMM_", "CXX"),
    *(prefix for format in FORMATS.values() for prefix in format.settings),
)
_UNIX_SOCKETS = Path("/proc/net/unix")
_ADDRESSES = "Give ray://HOST:10001 from outside the cluster, HOST:6379 or auto on one of its nodes, or local."


class LostError(Exception):
    """A task's worker was lost every time that it was tried."""


@dataclass(frozen=True)
class Needs:
    """What a task holds while it runs."""

    cores: int
    gpus: int = 0
    memory_bytes: int = 0

    def count_on(self, node: Mapping[str, float]) -> int:
        """How many such tasks fit."""
        amounts = {"CPU": self.cores, "GPU": self.gpus, "memory": self.memory_bytes}
        return int(min(node.get(name, 0) // amount for name, amount in amounts.items() if amount))

    def __str__(self) -> str:
        return f"{'a GPU and ' if self.gpus else ''}{self.cores} CPU{'s' if self.cores > 1 else ''}"


@dataclass(frozen=True)
class Cluster:
    ray: Any
    environment: Mapping[str, str]
    """Set in each task."""
    growth_seconds: float = 0
    """How long to wait for a node that can hold a task. Ray does not tell which nodes its autoscaler may add."""
    threads: int = 1
    """The fewest cores that a task can do with."""
    _stopped: threading.Event = field(default_factory=threading.Event)

    def resolve(self, device: str) -> str:
        has_gpu = any(node.get("GPU") for node in self._nodes())
        if ":" in device:
            raise UsageError(f"Ray gives each task a GPU, so it cannot be {device}. Give --device cuda.")
        if device == "cuda" and not has_gpu and not self.growth_seconds:
            raise UsageError("No node of the Ray cluster has a GPU. Add one, or use --device cpu.")
        return ("cuda" if has_gpu else "cpu") if device == "auto" else device

    def slots(self, *, on_gpu: bool) -> int:
        """How many tasks fit at once."""
        return sum(map(self._needs(on_gpu).count_on, self._nodes()))

    def call(self, function: Callable[[], T], *, on_gpu: bool) -> T:
        """Starts it again when its worker or its node is lost. After a kill for memory, it holds all of a node's."""
        errors, starved, said = self.ray.exceptions, False, ""
        for _ in range(1 + _RETRIES):
            try:
                answer: T = self.ray.get(self._finished_task(function, on_gpu, starved))
            except errors.RayTaskError as error:
                if isinstance(error.cause, UsageError | OSError | ImportError):
                    raise UsageError(f"On a node of the Ray cluster: {error.cause}") from None
                raise
            except errors.RayError as error:
                # The kernel's kill for memory looks like any other death of a worker.
                starved |= isinstance(error, errors.OutOfMemoryError | errors.WorkerCrashedError)
                said = str(error).strip().partition("\n")[0]
            else:
                return answer
        raise LostError(said)

    def stop(self) -> None:
        self._stopped.set()

    def _finished_task(self, function: Callable[[], T], on_gpu: bool, starved: bool) -> Any:
        """Ray would keep a task that fits no node for ever. Its being there is what makes a cluster grow."""
        needs, homeless_since = self._needs(on_gpu, starved), None
        task, polls = self._submit(function, needs, starved), itertools.count()
        while not self.ray.wait([task], timeout=_POLL_SECONDS)[0]:
            if self._stopped.is_set():
                self.ray.cancel(task, force=True)
                raise StoppedError
            if next(polls) % _POLLS_A_LOOK_AT_THE_NODES:
                continue
            if any(map(needs.count_on, self._nodes())):
                homeless_since = None
            elif (fitting := self._needs(on_gpu, starved)) != needs:  # The node that it was sized for has gone.
                self.ray.cancel(task, force=True)
                needs, task = fitting, self._submit(function, fitting, starved)
            elif homeless_since is None:
                homeless_since = time.monotonic()
                self._say_waiting(needs)
            elif time.monotonic() - homeless_since > self.growth_seconds:
                self.ray.cancel(task, force=True)
                raise UsageError(self._lack_of(needs))
        return task

    def _submit(self, function: Callable[[], T], needs: Needs, starved: bool) -> Any:
        """Ray's own retries would ask for no more memory, and do not cover each kill for it."""
        options = {"num_cpus": needs.cores, "num_gpus": needs.gpus, "memory": needs.memory_bytes or None}
        share = machine.share_settings(
            needs.cores, min(needs.memory_bytes, machine.JOB_BYTES) if starved else needs.memory_bytes
        )
        remote = self.ray.remote(**options, max_retries=0, max_calls=1)(_in_a_worker)
        return remote.remote(function, {**self.environment, **share}, Path.cwd())

    def _nodes(self) -> list[Mapping[str, float]]:
        return [node["Resources"] for node in self.ray.nodes() if node["Alive"]]

    def _needs(self, on_gpu: bool, starved: bool = False) -> Needs:
        """A whole GPU, and no more cores or memory than lets every node and every GPU have a task."""
        least = Needs(self.threads, int(on_gpu))
        if not (usable := list(filter(least.count_on, self._nodes()))):
            return least
        shares = [int(node["CPU"] // (node["GPU"] if on_gpu else 1)) for node in usable]
        needs = replace(least, cores=max(self.threads, min(_MOST_CPUS, *shares)))
        memories = [int(node.get("memory", 0)) for node in usable]
        if starved:
            return replace(needs, memory_bytes=max(memories))
        fair = min(memory // needs.count_on(node) for memory, node in zip(memories, usable, strict=True))
        one_job = min(machine.JOB_BYTES, *memories)
        return replace(needs, memory_bytes=max(one_job, min(fair, (needs.cores + 1) * machine.JOB_BYTES)))

    def _say_waiting(self, needs: Needs) -> None:
        if self.growth_seconds:
            message = "No node of the Ray cluster has %s. Waiting up to %g s (--timeout) for it to add one."
            logging.getLogger("vitbench").warning(message, needs, self.growth_seconds)

    def _lack_of(self, needs: Needs) -> str:
        waited = f", and none came within {self.growth_seconds:g} s (--timeout)" if self.growth_seconds else ""
        instead = ", or use --device cpu" if needs.gpus else ", or give fewer --threads" if self.threads > 1 else ""
        return f"No node of the Ray cluster has {needs}{waited}. Add such a node{instead}. Finished models are kept."


def _in_a_worker(function: Callable[[], T], environment: Mapping[str, str], workdir: Path) -> T:
    os.environ.update(environment)
    with contextlib.suppress(OSError):  # Only a model with files of the user's needs the same folder on every node.
        os.chdir(workdir)
    return function()


def local_settings(folder: Path) -> dict[str, str]:
    """The environment under which a Ray on this machine listens on loopback only, and calls nobody.

    Even with its statistics off, Ray asks the clouds' metadata addresses, unless it finds this file in HOME.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_BACKEND_LOG_LEVEL": "warning",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


@contextlib.contextmanager
def open_cluster(address: str, timeout_seconds: float, threads: int) -> Iterator[Cluster]:
    passed_on = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    _require_way_to(address)
    with contextlib.ExitStack() as stack:
        options: dict[str, Any] = {"address": address, "logging_level": logging.ERROR, "log_to_driver": False}
        own_home = {}
        if address == "local":
            own_home = {"HOME": str(Path.home())}
            os.environ.update(local_settings(stack.enter_context(contextlib.closing(Scratch())).folder))
            options |= {"include_dashboard": False, "object_store_memory": _OBJECT_STORE_BYTES}
            options |= {"num_cpus": machine.cores_allowed()}
        try:
            import ray

            stack.callback(ray.shutdown)
            _connect(ray, options)
        except ImportError as error:
            raise UsageError(f"--ray needs Ray: {error}. Run `pip install 'vitbench[ray]'`.") from None
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise UsageError(f"Ray cannot be reached at {address!r}: {error}\n{_ADDRESSES}") from None
        finally:
            os.environ.update(own_home)
        yield Cluster(ray, {**passed_on, **own_home}, 0 if address == "local" else timeout_seconds, threads)


def _connect(ray: Any, options: Mapping[str, Any]) -> None:
    """The server that Ray starts for each ray:// client now and then dies at once (ray-project/ray#63202)."""
    for _ in range(_RETRIES):
        with contextlib.suppress(ConnectionAbortedError):
            ray.init(**options)
            return
        ray.shutdown()
    ray.init(**options)


def _require_way_to(address: str) -> None:
    """Off a node, Ray looks for one for a minute, and then says only that it failed to connect."""
    if address.startswith("ray://") and importlib.util.find_spec("grpc") is None:
        raise UsageError("A ray:// address needs Ray's client. Run `pip install 'ray[client]'`.")
    if ":" in address and "://" not in address and not _is_a_node():
        raise UsageError(
            f"--ray {address} works only on a node of that cluster, and no Ray node runs on this machine. "
            f"Give ray://{address.rpartition(':')[0]}:10001, "
            f"or join the cluster with `ray start --address {address} --num-cpus 0`."
        )


def _is_a_node() -> bool:
    """By the socket that a driver needs. The process behind it may be another user's, or in a pod's other container."""
    return b"/raylet" in _UNIX_SOCKETS.read_bytes()
