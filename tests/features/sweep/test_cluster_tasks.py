"""What a task asks of a cluster, and what happens where it cannot have it, on a fake Ray."""

import importlib.util
from types import SimpleNamespace

import pytest
from ray import exceptions

from vitbench.features.sweep import cluster as clusters
from vitbench.features.sweep.cluster import Cluster, LostError
from vitbench.records.errors import UsageError

GB = 1 << 30
PLAIN, WITH_GPU = {"CPU": 16.0, "memory": 32.0 * GB}, {"CPU": 8.0, "GPU": 1.0, "memory": 64.0 * GB}


class FakeRay:
    """A task ends as soon as a node can hold it. After the first look at a task, the nodes are `later`."""

    exceptions = exceptions

    def __init__(self, *nodes, later=None, errors=()):
        self.now, self.later, self.errors = nodes, later or nodes, list(errors)
        self.asked, self.settings, self.cancelled = [], [], []

    def nodes(self):
        return [{"Alive": True, "Resources": node} for node in self.now]

    def remote(self, num_cpus, num_gpus, memory, **_):
        def submit(function, settings, workdir):
            self.asked.append({"CPU": num_cpus, "GPU": num_gpus, "memory": memory or 0})
            self.settings.append(settings)
            self.now = self.later if len(self.asked) == 1 and num_gpus == 0 else self.now
            return self.asked[-1]

        return lambda _: SimpleNamespace(remote=submit)

    def wait(self, tasks, timeout):
        fits = any(all(node.get(name, 0) >= amount for name, amount in tasks[0].items()) for node in self.now)
        self.now = self.later
        return tasks if fits else [], []

    def get(self, task):
        if self.errors:
            raise self.errors.pop()
        return "done"

    def cancel(self, task, force):
        self.cancelled.append(task)


def test_each_gpu_gets_one_task():
    cluster = Cluster(FakeRay({"CPU": 64.0}, {"CPU": 16.0, "GPU": 8.0}, {"CPU": 32.0, "GPU": 1.0}), {})
    assert cluster.resolve("auto") == "cuda"
    assert cluster.slots(on_gpu=True) == 9
    assert cluster.slots(on_gpu=False) == 28


@pytest.mark.parametrize(("device", "words"), [("cuda", "No node"), ("cuda:1", "gives each task a GPU")])
def test_a_device_that_the_cluster_cannot_give_is_refused(device, words):
    with pytest.raises(UsageError, match=words):
        Cluster(FakeRay(PLAIN), {}).resolve(device)


def test_a_task_holds_memory_and_is_told_its_share():
    Cluster(ray := FakeRay(PLAIN), {}).call(print, on_gpu=False)
    assert ray.asked == [{"CPU": 4, "GPU": 0, "memory": 8 * GB}]
    assert ray.settings == [{"VITBENCH_TASK_CORES": "4", "VITBENCH_TASK_BYTES": str(8 * GB)}]
    assert Cluster(FakeRay({"CPU": 64.0, "memory": 9.0 * GB}), {}).slots(on_gpu=False) == 2


def test_a_cluster_that_can_grow_is_given_the_task_that_makes_it_add_a_gpu():
    cluster = Cluster(ray := FakeRay(PLAIN, later=[PLAIN, WITH_GPU]), {}, growth_seconds=600)
    assert cluster.resolve("cuda") == "cuda"
    assert cluster.call(print, on_gpu=True) == "done"
    assert ray.cancelled == []


@pytest.mark.parametrize(
    ("node", "on_gpu", "threads", "words"),
    [(PLAIN, True, 1, "a GPU and 1 CPU"), ({"GPU": 1.0}, True, 1, "a GPU and"), (PLAIN, False, 17, "fewer --threads")],
)
def test_a_task_that_no_node_can_hold_is_given_up(node, on_gpu, threads, words):
    with pytest.raises(UsageError, match=words):
        Cluster(ray := FakeRay(node), {}, growth_seconds=1e-6, threads=threads).call(print, on_gpu=on_gpu)
    assert ray.cancelled == ray.asked


def test_a_task_shrinks_when_the_node_that_it_was_sized_for_has_gone():
    ray = FakeRay(PLAIN, later=[{"CPU": 2.0, "memory": 6.0 * GB}])
    assert Cluster(ray, {}).call(print, on_gpu=False) == "done"
    assert [task["CPU"] for task in ray.asked] == [4, 2]
    assert ray.cancelled == ray.asked[:1]


def test_a_task_that_is_killed_for_memory_gets_a_whole_nodes_and_one_job_and_three_more_tries():
    ray = FakeRay(PLAIN, errors=[exceptions.OutOfMemoryError("killed")] * 3)
    assert Cluster(ray, {}).call(print, on_gpu=False) == "done"
    assert [task["memory"] // GB for task in ray.asked] == [8, 32, 32, 32]
    assert ray.settings[-1]["VITBENCH_TASK_BYTES"] == str(4 * GB)
    with pytest.raises(LostError, match="killed"):
        Cluster(FakeRay(PLAIN, errors=[exceptions.OutOfMemoryError("killed")] * 4), {}).call(print, on_gpu=False)


@pytest.mark.parametrize(
    ("address", "words"), [("127.0.0.1:6379", "Give ray://127.0.0.1:10001"), ("ray://127.0.0.1:10001", r"ray\[client]")]
)
def test_an_address_that_cannot_work_here_is_refused_before_any_connection(tmp_path, monkeypatch, address, words):
    (sockets := tmp_path / "unix").write_text("Num RefCount Protocol Flags Type St Inode Path\n")
    monkeypatch.setattr(clusters, "_UNIX_SOCKETS", sockets)
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("It tried to connect."))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=words), clusters.open_cluster(address, 1, 1):
        pass
