"""Runs functions as tasks of a Ray cluster."""

import contextlib
import logging
import os
import site
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from vitbench.records.errors import UsageError
from vitbench.system.processes import StoppedError
from vitbench.system.scratch import Scratch

T = TypeVar("T")
_MOST_CPUS, _RETRIES = 4, 3
_OBJECT_STORE_BYTES = 100 << 20


class LostError(Exception):
    """A task's worker was lost every time that it was tried."""


@dataclass(frozen=True)
class Cluster:
    ray: Any
    environment: Mapping[str, str]
    """Set in each task."""
    _stopped: threading.Event = field(default_factory=threading.Event)

    def resolve(self, device: str) -> str:
        has_gpu = any(node.get("GPU") for node in self._nodes())
        if ":" in device:
            raise UsageError(f"Ray gives each task a GPU, so it cannot be {device}. Give --device cuda.")
        if device == "cuda" and not has_gpu:
            raise UsageError("No node of the Ray cluster has a GPU. Add one, or use --device cpu.")
        return ("cuda" if has_gpu else "cpu") if device == "auto" else device

    def slots(self, *, on_gpu: bool) -> int:
        """How many tasks fit at once."""
        needs = self._needs(on_gpu)
        return sum(int(min(node.get(name, 0) // amount for name, amount in needs.items())) for node in self._nodes())

    def call(self, function: Callable[[], T], *, on_gpu: bool) -> T:
        """Ray starts it again elsewhere when its worker or its node is lost."""
        ray, needs = self.ray, self._needs(on_gpu)
        options = {"num_cpus": needs["CPU"], "num_gpus": needs.get("GPU", 0), "max_retries": _RETRIES, "max_calls": 1}
        task = ray.remote(**options)(_in_a_worker).remote(function, self.environment, Path.cwd())
        while not ray.wait([task], timeout=0.5)[0]:
            if self._stopped.is_set():
                ray.cancel(task, force=True)
                raise StoppedError
        try:
            answer: T = ray.get(task)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UsageError | OSError | ImportError):
                raise UsageError(f"On a node of the Ray cluster: {error.cause}") from None
            raise
        except ray.exceptions.RayError as error:
            raise LostError(str(error).strip().partition("\n")[0]) from None
        return answer

    def stop(self) -> None:
        self._stopped.set()

    def _nodes(self) -> list[Mapping[str, float]]:
        return [node["Resources"] for node in self.ray.nodes() if node["Alive"]]

    def _needs(self, on_gpu: bool) -> dict[str, int]:
        """A whole GPU, and no more cores than lets every node and every GPU have a task."""
        usable = [node for node in self._nodes() if node.get("CPU") and (node.get("GPU") or not on_gpu)]
        shares = [int(node["CPU"] // (node["GPU"] if on_gpu else 1)) for node in usable]
        return {"CPU": max(1, min([_MOST_CPUS, *shares])), **({"GPU": 1} if on_gpu else {})}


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
def open_cluster(address: str) -> Iterator[Cluster]:
    with contextlib.ExitStack() as stack:
        options: dict[str, Any] = {"address": address, "logging_level": logging.ERROR, "log_to_driver": False}
        own_home = {}
        if address == "local":
            own_home = {"HOME": str(Path.home())}
            os.environ.update(local_settings(stack.enter_context(contextlib.closing(Scratch())).folder))
            options |= {"include_dashboard": False, "object_store_memory": _OBJECT_STORE_BYTES}
        try:
            import ray

            stack.callback(ray.shutdown)
            ray.init(**options)
        except ImportError as error:
            raise UsageError(f"--ray needs Ray: {error}. Run `pip install 'vitbench[ray]'`.") from None
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise UsageError(
                f"Ray cannot be reached at {address!r}: {error}\nGive HOST:PORT of a running head, auto, or local."
            ) from None
        finally:
            os.environ.update(own_home)
        yield Cluster(ray, own_home)
