"""Sweeps on a real Ray, all on loopback."""

import contextlib
import ipaddress
import json
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from driving import wait_for
from vitbench.records.errors import UsageError
from vitbench.system import files
from vitbench.system.cluster import Cluster, local_settings

QUICK = ("--format=torchscript", "--parity-only", "--json=out.json")


@pytest.fixture
def short_folder():
    """Ray's sockets lie in it, and their paths cannot be long."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.fixture
def two_nodes(short_folder, monkeypatch):
    monkeypatch.setenv("VITBENCH_CACHE_DIR", str(files.cache_folder()))
    for name, value in local_settings(short_folder).items():
        monkeypatch.setenv(name, value)
    from ray.cluster_utils import Cluster as RayCluster

    small = {"object_store_memory": 100 << 20, "num_gpus": 0}
    cluster = RayCluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
    yield cluster, [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
    cluster.shutdown()


def verdicts(project):
    return [case["verdict"] for case in json.loads((project.folder / "out.json").read_text())["cases"]]


def test_the_model_of_a_killed_node_is_run_again_on_the_other(project, two_nodes):
    cluster, nodes = two_nodes
    by_pid = {str(node.all_processes["raylet"][0].process.pid): node for node in nodes}
    (hold := project.folder / "hold-b").touch()
    built = project.folder / "built-b"
    host = project.start("sweep", "watched.py:a", "watched.py:b", "watched.py:c", f"--ray={cluster.address}", *QUICK)
    doomed = wait_for(lambda: built.exists() and built.read_text(), host)
    cluster.remove_node(by_pid.pop(doomed), allow_graceful=False)
    hold.unlink()
    said = host.communicate()[0]
    assert (host.returncode, verdicts(project), [built.read_text()]) == (0, ["ok"] * 6, list(by_pid)), said


def test_a_local_ray_listens_on_loopback_only_and_leaves_nothing(project, short_folder):
    (hold := project.folder / "hold-a").touch()
    host = project.start("sweep", "watched.py:a", "--ray=local", "--device=cpu", *QUICK, TMPDIR=str(short_folder))
    wait_for((project.folder / "built-a").exists, host)
    family, listening = psutil.Process(host.pid).children(recursive=True), set()
    for process in [psutil.Process(host.pid), *family]:
        with contextlib.suppress(psutil.NoSuchProcess):
            listening |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    hold.unlink()
    said = host.communicate()[0]
    assert (host.returncode, verdicts(project), os.listdir(short_folder)) == (0, ["ok"] * 2, []), said
    assert {ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in listening} == {True}


def fake(*nodes):
    return Cluster(SimpleNamespace(nodes=lambda: [{"Alive": True, "Resources": node} for node in nodes]), {})


def test_each_gpu_gets_one_task():
    cluster = fake({"CPU": 64.0}, {"CPU": 16.0, "GPU": 8.0}, {"CPU": 32.0, "GPU": 1.0})
    assert (cluster.resolve("auto"), cluster.slots(on_gpu=True), cluster.slots(on_gpu=False)) == ("cuda", 9, 28)


@pytest.mark.parametrize(("device", "words"), [("cuda", "No node"), ("cuda:1", "gives each task a GPU")])
def test_a_device_that_the_cluster_cannot_give_is_refused(device, words):
    with pytest.raises(UsageError, match=words):
        fake({"CPU": 2.0}).resolve(device)
