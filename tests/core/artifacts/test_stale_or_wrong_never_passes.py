"""What is stale or wrong is neither shipped nor accepted, whatever excuses it elsewhere."""

import hashlib

from driving import kinds, table
from vitbench.system.files import artifact_sha256


def test_ship_fails_unless_it_wrote_the_folder(project):
    suite = table("faults.py:slightly_off", format="torchscript", expect={"torchscript": "broken"})
    assert project.export_suite(suite).code == 0
    ran = project("ship", "torchscript", "--to=release", "--parity-only", "--fail-on=none")
    assert ran.code == 1
    assert "Fails: 1 broken." in ran.out
    assert not (project.folder / "release").exists()


def test_a_stale_file_is_neither_shipped_nor_accepted(project):
    assert project("export", "tiny.py:vit", "--format=torchscript", "--device=cpu").code == 0
    with (project.folder / "tiny.py").open("a") as source:
        source.write("# Edited.\n")
    assert project("ship", "torchscript", "--to=release", "--parity-only").code == 2
    ran = project.check_parity("--baseline=nights", "--accept")
    assert ran.code == 2
    assert not (ran.result["accepted"])
    assert "stale" in kinds(ran.case("/torchscript/"))
    assert not (project.folder / "release").exists()
    assert not (project.folder / "nights").exists()


def test_a_checksum_covers_the_files_beside_an_artifact_and_is_a_single_files_own():
    assert artifact_sha256("a", {}) == "a"
    assert artifact_sha256("a", {"y": "c", "x": "b"}) == hashlib.sha256(b"a\nb  x\nc  y\n").hexdigest()
