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
_POLLS_PER_NODE_CHECK = 10
_FORWARDED_PREFIXES = (
    *("TORCH", "PYTORCH_", "HF_", "TIMM_", "CXX"),
    *(prefix for format in FORMATS.values() for prefix in format.settings),
)
_UNIX_SOCKETS = Path("/proc/net/unix")
_ADDRESSES = "Give ray://HOST:10001 from outside the cluster, HOST:6379 or auto on one of its nodes, or local."


class LostError(Exception):
    """A task's worker was lost every time that it was tried."""


@dataclass(frozen=True)
class Needs:
    """The resources that a task holds while it runs."""

    cores: int
    gpus: int = 0
    memory_bytes: int = 0

    def count_on(self, node: Mapping[str, float]) -> int:
        """Returns how many such tasks fit on the node."""
        amounts = {"CPU": self.cores, "GPU": self.gpus, "memory": self.memory_bytes}
        return int(min(node.get(name, 0) // amount for name, amount in amounts.items() if amount))

    def __str__(self) -> str:
        return f"{'a GPU and ' if self.gpus else ''}{self.cores} CPU{'s' if self.cores > 1 else ''}"


@dataclass(frozen=True)
class Cluster:
    ray: Any
    environment: Mapping[str, str]
    """The environment variables that are set in each task."""
    growth_seconds: float = 0
    """How long to wait for a node that can hold a task. Ray does not tell which nodes its autoscaler may add."""
    threads: int = 1
    """The fewest cores that a task can do with."""
    _stopped: threading.Event = field(default_factory=threading.Event)

    def resolve(self, device: str) -> str:
        """Turns `auto` into a device, and refuses a device that the cluster cannot provide."""
        has_gpu = any(node.get("GPU") for node in self._nodes())
        if ":" in device:
            raise UsageError(f"Ray gives each task a GPU, so it cannot be {device}. Give --device cuda.")
        if device == "cuda" and not has_gpu and not self.growth_seconds:
            raise UsageError("No node of the Ray cluster has a GPU. Add one, or use --device cpu.")
        return ("cuda" if has_gpu else "cpu") if device == "auto" else device

    def slots(self, *, on_gpu: bool) -> int:
        """Returns how many tasks fit on the cluster at once."""
        return sum(map(self._needs(on_gpu).count_on, self._nodes()))

    def call(self, function: Callable[[], T], *, on_gpu: bool) -> T:
        """Runs a task, and retries if its worker or node is lost. After an OOM kill it reserves a node's memory."""
        errors, out_of_memory, last_error = self.ray.exceptions, False, ""
        for _ in range(1 + _RETRIES):
            try:
                answer: T = self.ray.get(self._submit_and_wait(function, on_gpu, out_of_memory))
            except errors.RayTaskError as error:
                if isinstance(error.cause, UsageError | OSError | ImportError):
                    raise UsageError(f"On a node of the Ray cluster: {error.cause}") from None
                raise
            except errors.RayError as error:
                # The kernel's kill for memory looks like any other death of a worker.
                out_of_memory |= isinstance(error, errors.OutOfMemoryError | errors.WorkerCrashedError)
                last_error = str(error).strip().partition("\n")[0]
            else:
                return answer
        raise LostError(last_error)

    def stop(self) -> None:
        self._stopped.set()

    def _submit_and_wait(self, function: Callable[[], T], on_gpu: bool, out_of_memory: bool) -> Any:
        """Submits a task and waits. One that fits no node prompts autoscaling, and is cancelled if no node comes."""
        needs, waiting_since = self._needs(on_gpu, out_of_memory), None
        task, polls = self._submit(function, needs, out_of_memory), itertools.count()
        while not self.ray.wait([task], timeout=_POLL_SECONDS)[0]:
            if self._stopped.is_set():
                self.ray.cancel(task, force=True)
                raise StoppedError
            if next(polls) % _POLLS_PER_NODE_CHECK:
                continue
            if any(map(needs.count_on, self._nodes())):
                waiting_since = None
            elif (fitting := self._needs(on_gpu, out_of_memory)) != needs:  # The node that it was sized for has gone.
                self.ray.cancel(task, force=True)
                needs, task = fitting, self._submit(function, fitting, out_of_memory)
            elif waiting_since is None:
                waiting_since = time.monotonic()
                self._say_waiting(needs)
            elif time.monotonic() - waiting_since > self.growth_seconds:
                self.ray.cancel(task, force=True)
                raise UsageError(self._no_node_message(needs))
        return task

    def _submit(self, function: Callable[[], T], needs: Needs, out_of_memory: bool) -> Any:
        """Submits a task without Ray's retries, which ask for no more memory and do not cover every OOM kill."""
        options = {"num_cpus": needs.cores, "num_gpus": needs.gpus, "memory": needs.memory_bytes or None}
        share = machine.task_limit_variables(
            needs.cores, min(needs.memory_bytes, machine.JOB_BYTES) if out_of_memory else needs.memory_bytes
        )
        remote = self.ray.remote(**options, max_retries=0, max_calls=1)(_in_a_worker)
        return remote.remote(function, {**self.environment, **share}, Path.cwd())

    def _nodes(self) -> list[Mapping[str, float]]:
        return [node["Resources"] for node in self.ray.nodes() if node["Alive"]]

    def _needs(self, on_gpu: bool, out_of_memory: bool = False) -> Needs:
        """Sizes a task: a whole GPU if needed, and few enough cores and bytes that each node and GPU can run one."""
        least = Needs(self.threads, int(on_gpu))
        if not (usable := list(filter(least.count_on, self._nodes()))):
            return least
        shares = [int(node["CPU"] // (node["GPU"] if on_gpu else 1)) for node in usable]
        needs = replace(least, cores=max(self.threads, min(_MOST_CPUS, *shares)))
        memories = [int(node.get("memory", 0)) for node in usable]
        if out_of_memory:
            return replace(needs, memory_bytes=max(memories))
        fair = min(memory // needs.count_on(node) for memory, node in zip(memories, usable, strict=True))
        one_job = min(machine.JOB_BYTES, *memories)
        return replace(needs, memory_bytes=max(one_job, min(fair, (needs.cores + 1) * machine.JOB_BYTES)))

    def _say_waiting(self, needs: Needs) -> None:
        if self.growth_seconds:
            message = "No node of the Ray cluster has %s. Waiting up to %g s (--timeout) for it to add one."
            logging.getLogger("vitbench").warning(message, needs, self.growth_seconds)

    def _no_node_message(self, needs: Needs) -> str:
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
    passed_on = {name: value for name, value in os.environ.items() if name.startswith(_FORWARDED_PREFIXES)}
    _require_usable_address(address)
    with contextlib.ExitStack() as stack:
        options: dict[str, Any] = {"address": address, "logging_level": logging.ERROR, "log_to_driver": False}
        real_home = {}
        if address == "local":
            real_home = {"HOME": str(Path.home())}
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
            os.environ.update(real_home)
        yield Cluster(ray, {**passed_on, **real_home}, 0 if address == "local" else timeout_seconds, threads)


def _connect(ray: Any, options: Mapping[str, Any]) -> None:
    """Connects with retries, as Ray's server for a ray:// client sometimes dies at once (ray-project/ray#63202)."""
    for _ in range(_RETRIES):
        with contextlib.suppress(ConnectionAbortedError):
            ray.init(**options)
            return
        ray.shutdown()
    ray.init(**options)


def _require_usable_address(address: str) -> None:
    """Refuses an address that cannot work from here. Off a node, Ray would try for a minute and give no reason."""
    if address.startswith("ray://") and importlib.util.find_spec("grpc") is None:
        raise UsageError("A ray:// address needs Ray's client. Run `pip install 'ray[client]'`.")
    if ":" in address and "://" not in address and not _is_a_node():
        raise UsageError(
            f"--ray {address} works only on a node of that cluster, and no Ray node runs on this machine. "
            f"Give ray://{address.rpartition(':')[0]}:10001, "
            f"or join the cluster with `ray start --address {address} --num-cpus 0`."
        )


def _is_a_node() -> bool:
    """Whether a Ray node runs here. It looks for the socket, as the process may be another user's or container's."""
    return b"/raylet" in _UNIX_SOCKETS.read_bytes()
