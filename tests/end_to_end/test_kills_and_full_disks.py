"""Kills, full disks and other commands, with real processes."""

import contextlib
import json
import shlex
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from driving import end, kinds, table, wait_for
from vitbench.system import locks, machine
from vitbench.system.scratch import Scratch

EXPORT = ("export", "tiny.py:vit", "--format=torchscript", "--device=cpu")
MAY_MOUNT = subprocess.run("unshare -rm mount -t tmpfs none /mnt", shell=True, capture_output=True).returncode == 0


def descendant(host, is_it):
    for process in psutil.Process(host.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if is_it(process):
                return process
    return None


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_jobs_and_their_temporary_files_go_with_the_host(project, ending):
    (project.folder / "slow.py").write_text(
        "import subprocess\ndef make():\n    subprocess.run('touch started; sleep 3600', shell=True)\n"
    )
    host = project.start("export", "slow.py:make", "--device=cpu")
    wait_for((project.folder / "started").exists, host)
    assert end(host, ending) == []
    assert [*project.scratch.iterdir(), *project.folder.glob("artifacts/.vitbench-*")] == []


def test_a_killed_build_leaves_no_compiler_and_no_runner(project):
    cache = project.folder / "cache"
    host = project.start(*EXPORT, VITBENCH_CACHE_DIR=str(cache))
    compiler = wait_for(
        lambda: descendant(host, lambda each: "unity" in "".join(each.cmdline()) and not each.children()), host
    )
    compiler.suspend()  # So that it cannot just finish.
    assert end(host, signal.SIGKILL) == []
    assert {file.name for file in cache.glob("native/*/*")} <= {"lock"}


def test_the_next_command_removes_what_a_power_cut_left_and_nothing_else(tmp_path):
    (mine := tmp_path / ".vitbench-notes").mkdir()
    with contextlib.closing(Scratch(tmp_path)) as in_use:
        subprocess.run(["cp", "-r", in_use.folder, tmp_path / ".vitbench-abandoned"], check=True)
        Scratch(tmp_path).close()
        assert set(tmp_path.iterdir()) == {mine, in_use.folder}


@pytest.mark.skipif(not MAY_MOUNT, reason="this user may not mount a small disk")
@pytest.mark.parametrize(
    ("folder", "mount", "words"),
    [
        pytest.param("artifacts", "size=64k", "disk space", marks=pytest.mark.thorough),
        ("artifacts", "size=480k", "disk space"),
        ("scratch", "size=4k", "disk space"),
        ("artifacts", "ro", "Read-only"),
    ],
)
def test_a_full_or_read_only_disk_exits_2_and_breaks_nothing(project, folder, mount, words):
    vitbench = f"TMPDIR=$PWD/scratch {shlex.quote(sys.executable)} -m vitbench"
    script = f"""mkdir artifacts scratch; mount -t tmpfs -o {mount} none {folder}
        {vitbench} {" ".join(EXPORT)} --format=fx; echo exit $?; {vitbench} run --parity-only; echo exit $?"""
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], cwd=project.folder, capture_output=True, text=True)
    said = done.stdout + done.stderr
    assert said.count("exit 2") == 2, said
    assert words in said, said
    assert "broken" not in said, said
    assert "Traceback" not in said, said


def test_a_job_that_is_killed_for_memory_is_not_judged(project):
    exported = project("export", "faults.py:KilledWhenExported", "--format=fx", "--device=cpu")
    ran = project.check_parity()
    assert exported.code == 2
    assert ran.code == 2
    assert ran.case("/fx/")["verdict"] is None
    assert "Free some memory" in ran.out


@pytest.fixture(scope="module")
def exported(shared_project):
    assert shared_project(*EXPORT, "--format=fx").code == 0
    return shared_project


@pytest.mark.skipif(len(machine.cores()) < 2, reason="on one core, pinning does not show when the turns begin")
@pytest.mark.parametrize(
    ("accident", "kind"),
    [(signal.SIGSEGV, "crashed"), pytest.param(signal.SIGSTOP, "timed_out", marks=pytest.mark.thorough)],
)
def test_a_launch_that_dies_or_hangs_in_mid_round_costs_its_own_case(exported, accident, kind):
    def takes_turns(process):
        return process.name() == "vitbench-runner" and len(process.cpu_affinity()) == 1

    flags = ("--rounds=2", "--margin=10000", "--allow=inconclusive", "--timeout=15", "--json=out.json")
    host = exported.start("run", *flags)
    wait_for(lambda: descendant(host, takes_turns), host).send_signal(accident)
    host.communicate()
    eager, torchscript, fx = json.loads((exported.folder / "out.json").read_text())["cases"]
    assert host.returncode == 1
    assert torchscript["verdict"] == "broken"
    assert kinds(torchscript) == {kind}
    assert eager["verdict"] == "ok"
    assert fx["verdict"] == "ok"


@pytest.mark.thorough
def test_two_exports_into_one_folder_leave_it_whole(project):
    hosts = [project.start(*EXPORT, "--force", f"--model-kwargs=depth={depth}") for depth in (1, 1, 2)]
    assert [(host.communicate()[0].count(" saved\n"), host.returncode) for host in hosts] == [(1, 0)] * 3
    assert [case["verdict"] for case in project.check_parity().result["cases"]] == ["ok"] * 2


@pytest.mark.parametrize(
    ("one", "other"),
    [(locks.turns, locks.turns), (lambda: locks.cores(alone=False), lambda: locks.cores(alone=True))],
    ids=["turns beside turns", "timing beside a compile"],
)
def test_timed_work_waits(one, other):
    log = []

    def second():
        with other():
            log.append("second")

    with one():
        (waiting := threading.Thread(target=second)).start()
        time.sleep(0.2)
        log.append("first")
    waiting.join()
    assert log == ["first", "second"]


def test_a_manifest_leads_nowhere_outside_its_folder(project):
    project.export_suite(table("tiny.py:vit", format="torchscript"))
    (manifest,) = project.folder.glob("artifacts/*/torchscript/manifest.json")
    (outside := project.folder / "model.pt").write_bytes(manifest.with_name("model.pt").read_bytes())
    (notes := manifest.with_name("notes.txt")).touch()
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "file": "../../../model.pt"}))
    assert project.check_parity().case("/torchscript/")["verdict"] is None
    assert project.export_suite(table("tiny.py:vit", format="torchscript")).code == 0
    assert outside.exists()
    assert notes.exists()
