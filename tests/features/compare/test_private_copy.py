"""A side of `diff` can read the working tree's files, and can change none."""

import subprocess
import sys

import pytest

from vitbench.features.compare.diff.private_copy import PrivateCopy, can_forbid_writes

CHANGES = {
    "write": "open('dist/model.pt', 'w').write('other')",
    "append": "open('dist/model.pt', 'a').write('more')",
    "truncate": "os.truncate('dist/model.pt', 0)",
    "rename": "os.rename('dist/model.pt', 'dist/old.pt')",
    "delete": "os.remove('dist/model.pt')",
    "add": "open('dist/new.pt', 'w')",
    "write from another program": "subprocess.run('echo other > dist/model.pt', shell=True, check=True)",
    "write through a link": "open('latest.pt', 'w').write('other')",
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("way", ["copied", "linked", "copied for want of a guard"])
def test_a_side_reads_an_ignored_file_and_cannot_change_it(tmp_path, way, change):
    if way == "linked" and not can_forbid_writes():
        pytest.skip("This kernel has no Landlock.")
    (dist := tmp_path / "tree/dist").mkdir(parents=True)
    (dist / "model.pt").write_text("released")
    (dist / "loop").symlink_to("..")
    (latest := dist.with_name("latest.pt")).symlink_to(dist / "model.pt")
    (folder := tmp_path / "scratch/base").mkdir(parents=True)
    copy = PrivateCopy(folder, may_link=way != "copied for want of a guard")
    copy.add([dist, latest], only_read=way != "copied")
    guard = f"from vitbench.worker.read_only import *\nforbid_writes([{str(dist.parent)!r}], [])\n"
    script = f"import os, subprocess\n{guard * (way == 'linked')}print(open('dist/model.pt').read())\n{CHANGES[change]}"

    done = subprocess.run(
        [sys.executable, "-c", script], cwd=copy.place_of(dist.parent), capture_output=True, text=True
    )

    assert done.stdout == "released\n", done.stderr
    assert (done.returncode == 0) == (way != "linked"), done.stderr
    assert {file.name: file.is_file() and file.read_text() for file in dist.iterdir()} == {
        "model.pt": "released",
        "loop": False,
    }


def test_a_crowded_folder_is_linked_and_a_tracked_file_stays(tmp_path):
    for name in ["code/tracked.py", "code/ignored.bin", *(f"images/{number}.png" for number in range(1001))]:
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_text("new")
    copy = PrivateCopy(tmp_path / "scratch/base", may_link=True)
    (code := copy.place_of(tmp_path / "tree/code")).mkdir(parents=True)
    (code / "tracked.py").write_text("old")

    copy.add([tmp_path / "tree/code", tmp_path / "tree/images"])

    assert copy.linked == [tmp_path / "tree/images"]
    assert {file.name: file.read_text() for file in code.iterdir()} == {"tracked.py": "old", "ignored.bin": "new"}
