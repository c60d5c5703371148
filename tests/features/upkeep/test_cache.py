"""`vitbench cache` and `--prune`, in a cache folder of the test's own."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from vitbench.cli.main import main
from vitbench.features.compare.releases.environments import parse_torch
from vitbench.system import cache
from vitbench.system.toolchain import open_toolchain

KEY = "0123456789ab"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VITBENCH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def put(file, megabytes=0):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(bytes(megabytes * 10**6))
    return file


def said(capsys, *flags):
    assert main(["cache", *flags]) == 0
    return " ".join(capsys.readouterr().out.split())


def test_an_environment_is_listed_kept_while_it_is_used_and_then_removed_and_made_anew(indexes, capsys):
    environments = indexes.environments()
    python = environments.python_of(parse_torch("2.12.0"))
    assert "in use" in said(capsys, "--prune")
    environments.close()
    with subprocess.Popen([python, "-c", "print(flush=True); input()"], stdin=-1, stdout=-1) as users_own:
        users_own.stdout.readline()
        assert "in use" in said(capsys, "--prune")
        users_own.communicate(b"\n")
    assert "environment 2.12.0-" in said(capsys)
    assert os.path.exists(python)
    assert "Removed" in said(capsys, "--prune")
    assert os.listdir(Path(python).parents[2]) == []
    assert os.path.exists(indexes.environments().python_of(parse_torch("2.12.0")))


def test_pruning_keeps_this_pythons_build_and_a_recent_sweep(folder, capsys):
    with open_toolchain(sys.executable, 300) as toolchain:
        kept = [put(toolchain.native.runner), put(toolchain.compiler_cache / "header")]
    kept += [put(folder / "sweeps" / ("a" * 24) / "ended")]
    doomed = [put(folder / f"native/2.9.0-{KEY}/vitbench-runner", 3), put(folder / "sweeps" / ("b" * 24) / "ended")]
    doomed += [put(folder / f"torch/2.9.0-{KEY}.vitbench-pruned" / cache.WHOLE_ENVIRONMENT, 2)]  # Left by a kill.
    os.utime(doomed[1].parent, (0, time.time() - 30 * 86_400))
    assert "`vitbench cache --prune` removes the 5" in said(capsys)
    assert all(file.exists() for file in doomed)
    said(capsys, "--prune")
    assert [file.parent.exists() for file in [*kept, *doomed]] == [True] * 3 + [False] * 3


def test_pruning_leaves_alone_what_is_not_ours(folder, tmp_path, capsys):
    assert "nothing to remove" in said(capsys, "--prune")
    others = [put(folder / name) for name in ("torch/hub/model.pt", f"torch/2.9.0-{KEY}/notes", "native/mine/lock")]
    others += [put(tmp_path / "elsewhere" / cache.WHOLE_ENVIRONMENT)]
    (folder / f"torch/2.8.0-{KEY}").symlink_to(tmp_path / "elsewhere")
    assert "nothing to remove" in said(capsys, "--prune")
    assert all(file.exists() for file in others)
