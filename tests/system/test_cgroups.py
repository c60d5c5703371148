"""A container's limits, from folders laid out as the kernel's are."""

import functools
from types import SimpleNamespace

import pytest

from vitbench.core.launching.options import MeasureOptions
from vitbench.records.errors import UsageError
from vitbench.system import cgroups, machine

GB = 1 << 30


def process(folder, cgroup, mounts, files):
    """`mounts` holds the root, the folder, the type and the options of each."""
    lines = ["22 1 8:1 / / rw - ext4 /dev/sda1 rw"]
    for root, place, kind, options in mounts:
        escaped = str(folder / place).replace(" ", r"\040")
        lines.append(f"37 36 0:33 {root} {escaped} rw shared:9 - {kind} cgroup {options}")
    for name, text in {**files, "cgroup": cgroup, "mountinfo": "\n".join(lines)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return folder


def limits(own):
    return cgroups.cpu_quota(own), cgroups.memory_left_bytes(own), cgroups.throttled_periods(own)


@pytest.fixture
def in_a_pod(tmp_path):
    files = {
        "v 2/pods/cpu.max": "150000 100000",
        "v 2/pods/cpu.stat": "usage_usec 9\nnr_periods 50\nnr_throttled 7",
        "v 2/pods/memory.max": 16 * GB,
        "v 2/pods/memory.current": 12 * GB,
        "v 2/pods/memory.stat": f"anon 1\nactive_file {GB}\ninactive_file {4 * GB}",
        "v 2/pods/one/cpu.max": "400000 100000",
        "v 2/pods/one/cpu.stat": "nr_throttled 2",
        "v 2/pods/one/memory.max": 12 * GB,
        "v 2/pods/one/job/cpu.max": "max 100000",
        "v 2/pods/one/job/memory.max": "max",
        "v 2/pods/other/cpu.max": "10000 100000",
    }
    return process(tmp_path, "0::/pods/one/job", [("/", "v 2", "cgroup2", "rw")], files)


def test_version_2_gives_the_tightest_limit_at_any_depth(in_a_pod):
    assert limits(in_a_pod) == (1.5, 9 * GB, 9)
    (in_a_pod / "v 2/pods/cpu.stat").write_text("nr_throttled 8")
    assert cgroups.throttled_periods(in_a_pod) == 10


def test_version_1_is_found_where_a_container_mounts_only_its_own_part(tmp_path):
    mounts = [
        ("/", "unified", "cgroup2", "rw"),
        ("/docker/a", "cpuset", "cgroup", "rw,cpuset"),
        ("/docker/a", "cpu", "cgroup", "rw,cpu,cpuacct"),
        ("/docker/a", "memory", "cgroup", "rw,memory"),
    ]
    files = {
        "cpu/cpu.cfs_quota_us": 25000,
        "cpu/cpu.cfs_period_us": 50000,
        "cpu/cpu.stat": "nr_throttled 3",
        "cpu/job/cpu.cfs_quota_us": -1,
        "cpu/job/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 8 * GB,
        "memory/memory.usage_in_bytes": 3 * GB,
        "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}",
        "memory/job/memory.limit_in_bytes": 9223372036854771712,
    }
    cgroup = "5:cpuset:/docker/a\n4:memory:/docker/a/job\n3:cpu,cpuacct:/docker/a/job\n0::/"
    assert limits(process(tmp_path, cgroup, mounts, files)) == (0.5, 6 * GB, 3)


@pytest.mark.parametrize("cgroup", ["", "nonsense", "0::/../elsewhere", "3:cpu,memory:/"])
def test_a_cgroup_that_is_not_mounted_sets_no_limit(tmp_path, cgroup):
    own = process(tmp_path, cgroup, [("/", "v2", "cgroup2", "rw")], {"v2/cpu.max": "1 2", "v2/memory.max": 1})
    assert limits(own) == limits(tmp_path / "none") == (None, None, 0)


def test_jobs_and_threads_follow_the_limits_and_a_tasks_share(in_a_pod, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: list(range(64)))
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(available=512 * GB))
    monkeypatch.setattr(cgroups, "cpu_quota", functools.partial(cgroups.cpu_quota, in_a_pod))
    monkeypatch.setattr(cgroups, "memory_left_bytes", lambda read=cgroups.memory_left_bytes: 2 * read(in_a_pod))
    assert [machine.default_jobs(spare) for spare in (0, 1, 9)] == [2, 3, 4]
    with pytest.raises(UsageError, match="there are 2, under this container's CPU quota"):
        MeasureOptions(threads=3)
    for name, value in machine.task_limit_variables(1, 12 * GB).items():
        monkeypatch.setenv(name, value)
    assert [machine.default_jobs(spare) for spare in (0, 9)] == [1, 3]
