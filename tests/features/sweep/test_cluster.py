"""Sweeps on a real Ray, all on loopback."""

import contextlib
import ipaddress
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from driving import wait_for
from vitbench.features.sweep.cluster import local_settings
from vitbench.system import files

DRIVER = """
import os, sys, ray
from ray.util.client.worker import Worker
from vitbench.system import machine
from vitbench.features.sweep.cluster import open_cluster

def abort_once(*_, usual=Worker._server_init):
    Worker._server_init = usual
    raise ConnectionAbortedError("Initialization failure from server")

Worker._server_init = abort_once

def look(names=sys.argv[2:]):
    held = ray.get_runtime_context().get_assigned_resources()
    return [*map(os.environ.get, names), machine.default_jobs(), held["memory"] > 0]

with open_cluster(sys.argv[1], 60, 1) as cluster:
    print(*cluster.call(look, on_gpu=False))
"""
QUICK = ("--format=torchscript", "--parity-only", "--json=out.json")


@pytest.fixture
def short_folder():
    """Ray's sockets lie in it, and their paths cannot be long."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def two_nodes(short_folder, port, monkeypatch):
    monkeypatch.setenv("VITBENCH_CACHE_DIR", str(files.cache_folder()))
    # gRPC's fork handlers now and then abort the server that Ray starts for a client (ray-project/ray#63202).
    monkeypatch.setenv("GRPC_ENABLE_FORK_SUPPORT", "0")
    monkeypatch.setenv("RAY_CLIENT_SERVER_CHECK_CHANNEL_TIMEOUT_S", "600")  # A busy machine needs over 30.
    for name, value in local_settings(short_folder).items():
        monkeypatch.setenv(name, value)
    from ray.cluster_utils import Cluster as RayCluster

    small = {"object_store_memory": 100 << 20, "num_gpus": 0}
    head = {"num_cpus": 0, "include_dashboard": False, "ray_client_server_port": port, **small}
    cluster = RayCluster(initialize_head=True, head_node_args=head)
    yield cluster, [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
    cluster.shutdown()


def verdicts(project):
    return [case["verdict"] for case in json.loads((project.folder / "out.json").read_text())["cases"]]


@pytest.mark.thorough
def test_a_driver_outside_connects_again_and_its_task_gets_its_settings_and_a_share(project, two_nodes, port):
    address = f"ray://127.0.0.1:{port}"
    settings = {"TORCH_HOME": "/torch", "HF_HUB_OFFLINE": "1", "CXX": "g++", "UNRELATED": "1"}
    (project.folder / "driver.py").write_text(DRIVER)
    said = subprocess.run(
        [sys.executable, "driver.py", address, *settings],
        cwd=project.folder,
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
    )
    assert said.stdout.split() == ["/torch", "1", "g++", "None", "1", "True"], said.stderr


@pytest.mark.thorough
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
    assert host.returncode == 0, said
    assert verdicts(project) == ["ok"] * 6, said
    assert [built.read_text()] == list(by_pid), said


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
    assert host.returncode == 0, said
    assert verdicts(project) == ["ok"] * 2, said
    assert os.listdir(short_folder) == [], said
    assert {ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in listening} == {True}
