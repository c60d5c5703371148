"""`vitbench diff`: each side is built from its own code, and the repository is left as it was."""

import os
import signal
import subprocess
import sys

import pytest
import torch

import tiny
from driving import end, kinds, wait_for
from vitbench.features.compare.diff.repository import Repository, packages_in
from vitbench.records.checkout import Checkout

MODEL = """import torch
from tiny import ViT
from shop.pooling import pool

class Pooled(ViT):
    def forward(self, x):
        return self.head(pool(self.tokens(x)))

def make():
    model = Pooled()
    model.load_state_dict(torch.load("weights.pth"))
    return model
"""
MEAN = "def pool(tokens):\n    return tokens.mean(1)\n"
FLAGS = ("--model=shop.model:make", "--format=torchscript", "--device=cpu", "--json=out.json")


def git(folder, *arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True)


def committed(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "-m", "A model")


def state_of(folder):
    return {
        file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.stem not in ("out", "diff")
    }


@pytest.fixture(scope="module")
def repository(shared_project):
    """Its weights are ignored, and its package is found only as an install would have it found."""
    torch.save(tiny.vit().state_dict(), shared_project.folder / "weights.pth")
    package = {"src/shop/__init__.py": "", "src/shop/model.py": MODEL, "src/shop/pooling.py": MEAN}
    committed(shared_project.folder, {**package, ".gitignore": "*.pth\n"})
    return shared_project


def test_changed_pooling_fails_and_no_file_of_the_repository_changes(repository):
    pooling = repository.folder / "src/shop/pooling.py"
    pooling.write_text("# Staged.\n" + MEAN)
    git(repository.folder, "add", "-A")
    pooling.write_text(MEAN.replace("mean", "amax"))
    before = state_of(repository.folder)

    ran = repository("diff", "main", *FLAGS, "--rounds=2", "--patience=0", "--margin=10000", "--markdown=diff.md")

    assert ran.code == 1, ran.out + ran.err
    by_the_clock = {"faster", "export_time"}
    assert {each["change"] for each in ran.result["changes"]} - by_the_clock == {"answers_changed"}
    assert state_of(repository.folder) == before
    page = (repository.folder / "diff.md").read_text()
    assert page.startswith("## ❌ vitbench: This blocks the merge: the answers of shop.model:make changed.")
    assert "what its own forward gives head" in page and "| answers |  |  | changed |" in page
    assert all(f"| {each} |" in page for each in ("before", "latency", "memory", "size", "error"))

    accepted = repository("diff", "main", *FLAGS, "--parity-only", "--accept")
    assert accepted.code == 0
    assert "answers_changed (fails nothing)" in accepted.out


def test_a_revision_that_reads_the_working_tree_is_not_judged(project):
    reading = (
        f"from tiny import ViT\ndef make():\n    return ViT(int(open({str(project.folder / 'depth')!r}).read()))\n"
    )
    committed(project.folder, {"reading.py": reading, "depth": "1"})

    ran = project("diff", "main", "--model=reading.py:make", "--format=eager", "--device=cpu")

    assert ran.code == 2
    assert "read depth from the working tree" in ran.err
    assert "no revision 'mian'" in project("diff", "mian", "--model=reading.py:make").err


INSTALLS = {
    "a path": "sys.path.append(f'{tree}/src')",
    "a finder": (
        "class Finder:\n"
        "    def find_spec(name, path, target=None):\n"
        "        if name == 'shop':\n"
        "            return importlib.util.spec_from_file_location(name, f'{tree}/src/shop/__init__.py')\n"
        "sys.meta_path.append(Finder)"
    ),
    "a copy": "sys.path.append(f'{tree}/.venv/site-packages')",
}


@pytest.mark.parametrize("install", INSTALLS)
def test_the_revision_is_imported_however_the_package_is_installed(tmp_path, install):
    tree, copy = tmp_path / "tree", tmp_path / "copy"
    installed = {
        f".venv/site-packages/{name}": "SIDE = 'installed'" for name in ("shop/__init__.py", "shop/part.py", "other.py")
    }
    committed(
        tree, {"src/shop/__init__.py": "", "src/shop/part.py": "SIDE = 'old'", ".gitignore": ".venv", **installed}
    )
    (tree / "src/shop/part.py").write_text("SIDE = 'new'")
    (tree / "src/shop/added.py").touch()
    repository = Repository.around(tree)
    repository.copy_out(commit := repository.commit_of("main"), copy, tmp_path)

    def imported(own):
        checkout = Checkout(str(tree), str(own), packages_in(repository.files_at(commit)))
        script = (
            f"import importlib.util, sys\ntree = {str(tree)!r}\n{INSTALLS[install]}\n"
            f"from vitbench.worker.checkout import *\nimport_from({checkout!r})\n"
            "import shop.part\nprint(shop.part.SIDE, bool(importlib.util.find_spec('shop.added')))"
        )
        return subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ).split()

    assert imported(copy) == ["old", "False"]
    assert imported(tree) == ["new", "True"]


def test_a_new_case_that_is_broken_fails_and_data_may_lie_outside_the_repository(project):
    blind = "import torch\nclass Blind(torch.nn.Module):\n    def forward(self, x):\n        return 0 * x.mean(1)\n"
    committed(project.folder, {"blind.py": blind, "saving.py": ""})
    torch.save(torch.randn(2, 3, 32, 32), project.folder.parent / "outside.pt")
    (project.folder / "saving.py").write_text("def save(model, example, folder):\n    raise KeyError\n")
    flags = ("--format=saving.py:save", "--size=32", "--inputs=../outside.pt", "--parity-only", *FLAGS[2:])

    ran = project("diff", "main", "--model=tiny.py:vit", "--model=blind.py:Blind", *flags)

    assert ran.code == 1, ran.out + ran.err
    assert "broke" in [each["change"] for each in ran.result["changes"] if each["id"].startswith("tiny.py:vit/custom")]
    assert "incomplete" in kinds(ran.case("Blind/eager"))


SAVING = """import pathlib, shutil, time, torch

def save(model, example, folder):
    {before}
    torch.jit.script(model).save("dist/model.pt")
    {after}
    return folder / shutil.copy("dist/model.pt", folder)
"""
SAVED = ("--model=tiny.py:vit", "--format=saving.py:save", "--parity-only", *FLAGS[2:])


def saving(before="", after=""):
    return SAVING.format(before=before, after=after)


def test_a_mended_export_is_fixed_and_neither_side_writes_to_an_ignored_file(project):
    broken = saving(after="raise KeyError")
    committed(project.folder, {"saving.py": broken, ".gitignore": "dist\n", "dist/model.pt": "released"})
    (project.folder / "saving.py").write_text(saving())
    before = state_of(project.folder)

    ran = project("diff", "main", *SAVED)

    assert ran.code == 0, ran.out + ran.err
    assert [each["change"] for each in ran.result["changes"]] == ["fixed"], ran.out + ran.err
    assert state_of(project.folder) == before


def test_a_run_that_is_killed_leaves_the_working_tree_as_it_was(project, tmp_path_factory):
    written = tmp_path_factory.mktemp("marks") / "written"
    waiting = saving(after=f"pathlib.Path({str(written)!r}).touch(); time.sleep(600)")
    committed(project.folder, {"saving.py": waiting, ".gitignore": "dist\nscratch\n", "dist/model.pt": "released"})
    (project.folder / "saving.py").write_text(saving())

    wait_for(written.exists, host := project.start("diff", "main", *SAVED))

    assert end(host, signal.SIGKILL) == []
    assert (project.folder / "dist/model.pt").read_text() == "released"


def test_a_base_that_lacks_a_file_is_not_fixed(project):
    reading = "from tiny import ViT\ndef make():\n    return ViT(int(open('depth.txt').read()))\n"
    committed(project.folder, {"reading.py": reading})
    (project.folder / "depth.txt").write_text("1")

    ran = project("diff", "main", "--model=reading.py:make", "--format=torchscript", "--parity-only", *FLAGS[2:])

    assert ran.code == 2, ran.out + ran.err
    assert ran.result["changes"] == [], ran.out + ran.err
    assert "main lacks depth.txt" in ran.out and ".gitignore" in ran.out
