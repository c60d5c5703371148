"""`check` keeps each probe's truth in the cache, and never takes one that was made from anything else."""

import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from driving import Project, end, wait_for

MODEL = """import os, time, numpy, torch, extra_library

class Net(torch.nn.Module):
    image_size = 16

    def __init__(self, unused_argument=0, dense=False):
        super().__init__()
        self.layer, self.unused, self.dense = torch.nn.Linear(768, 4), torch.nn.Linear(1, 1), dense
        open("unused.txt").read()

    def forward(self, x):
        if not torch.jit.is_tracing():
            time.sleep(float(os.environ.get("PAU" + "SE", 0)))
            x = x * float(os.environ.get("UN" + "SEEN", 1)) if x.max() < -1 else x
        return x + 1 if self.dense else self.layer(x.flatten(1))

def preprocess(image):
    return torch.from_numpy(numpy.asarray(image) / numpy.float32(255)).permute(2, 0, 1).contiguous() - SHIFT

SHIFT = 0.5

def make(**arguments):
    return {"model": Net(**arguments), "preprocess": preprocess}
"""
SAVE = """import torch, net
for name, dense in ("model", False), ("dense", True):
    torch.manual_seed(0)
    torch.jit.trace(model := net.Net(dense=dense), torch.zeros(1, 3, 16, 16)).save(f"{name}.pt")
torch.save(model.state_dict(), "weights.pth")
"""
FLAGS = ("--model=net.py:make", "--weights=weights.pth", "--inputs=photos", "--device=cpu", "--parity-only")


class Cached(Project):
    def __init__(self, folder, native):
        super().__init__(folder)
        self.cache = folder / "cache"
        self.cache.mkdir()
        for name in ("native", "installations"):
            (self.cache / name).symlink_to(native.folder.parents[1] / name)
        self.settings = {"VITBENCH_CACHE_DIR": str(self.cache), "PYTHONPATH": str(folder / "site-packages")}
        (info := folder / "site-packages" / "extra_library-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Name: extra_library\nVersion: 1.0\n")
        (info / "top_level.txt").write_text("extra_library")
        (info.parent / "extra_library.py").touch()
        (folder / "net.py").write_text(MODEL)
        (folder / "unused.txt").write_text("1")
        (folder / "photos").mkdir()
        self.save_photo(0)
        subprocess.run([sys.executable, "-c", SAVE], cwd=folder, env={**os.environ, **self.settings}, check=True)

    def save_photo(self, seed):
        pixels = np.random.default_rng(seed).integers(256, size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(self.folder / "photos" / "a.png")

    def check(self, *flags, file="model.pt", **environment):
        return self("check", file, *FLAGS, "--json=out.json", *flags, **{**self.settings, **environment})

    @property
    def files(self):
        return sorted((self.cache / "references").glob("*/*.pt"))


def is_reused(ran):
    return any("was reused" in note for note in ran.result["notes"])


@pytest.fixture(scope="module")
def cached(tmp_path_factory, native):
    made = Cached(tmp_path_factory.mktemp("cached"), native)
    first = made.check()
    assert first.code == 0, first.out
    assert not is_reused(first)
    return made


def test_a_second_check_reuses_every_probe_and_says_so(cached):
    ran = cached.check()
    assert ran.code == 0
    assert "The reference was reused: the truth on 21 of 21 probes" in ran.out
    assert stat.S_IMODE((cached.cache / "references").stat().st_mode) == 0o700


def other_unused_weight(content):
    weights = torch.load(content)
    weights["unused.bias"] += 1
    torch.save(weights, content)


def replacing(old, new):
    return lambda file: file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "change", "flags"),
    [
        ("weights.pth", other_unused_weight, []),
        ("net.py", replacing("class Net", "# A comment.\nclass Net"), []),
        ("unused.txt", replacing("1", "2"), []),
        ("net.py", replacing("SHIFT = 0.5", "SHIFT = 0.4"), []),
        ("photos/a.png", lambda file: Image.open(file).rotate(90).save(file), []),
        ("site-packages/extra_library-1.0.dist-info/METADATA", replacing("1.0", "1.1"), []),
        ("net.py", lambda file: None, ["--model-kwargs=unused_argument=1"]),
        ("net.py", lambda file: None, ["--precision=tf32"]),
    ],
    ids=["weights", "code", "a file that it reads", "preprocessing", "inputs", "a library", "arguments", "precision"],
)
def test_each_part_of_the_key_counts_even_where_eager_answers_as_before(cached, file, change, flags):
    before = (path := cached.folder / file).read_bytes()
    change(path)
    try:
        ran = cached.check(*flags)
    finally:
        path.write_bytes(before)
    assert ran.code == 0, ran.out
    assert not is_reused(ran)


def test_each_device_has_its_own_reference(cached, new_gpu):
    environment = new_gpu().environment
    assert cached.check(**environment).code == 0
    ran = cached.check("--device=cuda", "--precision=float32", **environment)
    assert ran.code == 0, ran.out
    assert not is_reused(ran)


def test_a_change_that_no_key_can_see_is_seen_in_eagers_answer(cached):
    ran = cached.check(UNSEEN="2")
    assert "19 of 21 probes came from the cache" in ran.out
    assert ran.code == 1
    assert "Wrong on a black image, a dark image" in ran.out


def test_damaged_files_are_made_again(cached):
    for index, file in enumerate(cached.files):
        content = bytearray(file.read_bytes())
        content[100] ^= 0xFF
        file.write_bytes(content if index % 2 else content[:300])
    ran = cached.check()
    assert ran.code == 0
    assert not is_reused(ran)


def test_neither_an_image_nor_an_answer_that_could_show_it_is_kept(cached):
    before = set(cached.files)
    assert cached.check("--model-kwargs=dense=True", file="dense.pt").code == 0
    image = torch.from_numpy(np.asarray(Image.open(cached.folder / "photos/a.png")) / np.float32(255)).permute(2, 0, 1)
    kept = [torch.load(file) for file in set(cached.files) - before]
    assert len(kept) >= 20
    for content in kept:
        assert content.keys() <= {"outputs", "noise_so_far", "cache_file"}
        truth = content["outputs"][0]["truth"].flatten()[:768]
        assert len(truth) < 768 or not torch.allclose(truth, image.flatten() + 0.5, atol=0.1)


def test_two_commands_at_once_and_a_kill_leave_it_sound(cached):
    command = ("check", "model.pt", *FLAGS, "--model-kwargs=unused_argument=7")
    before = len(cached.files)
    doomed = cached.start(*command, PAUSE="0.1", **cached.settings)
    survivor = cached.start(*command, PAUSE="0.1", **cached.settings)
    wait_for(lambda: len(cached.files) > before + 3, doomed)
    assert end(doomed, signal.SIGKILL) == []
    said = survivor.communicate()[0]
    assert survivor.returncode == 0, said
    ran = cached.check("--model-kwargs=unused_argument=7")
    assert ran.code == 0
    assert is_reused(ran)


def test_it_is_held_to_its_limit_and_can_be_turned_off_shown_and_cleared(cached):
    assert not is_reused(cached.check(VITBENCH_REFERENCE_CACHE_MB="0"))
    assert "whole number of megabytes" in cached.check(VITBENCH_REFERENCE_CACHE_MB="lots").err
    (old := cached.cache / "references" / ("0" * 24)).mkdir()
    (old / "large.pt").write_bytes(bytes(1_000_000))
    os.utime(old, (0, 0))
    assert is_reused(cached.check(VITBENCH_REFERENCE_CACHE_MB="1"))
    assert not old.exists()

    for name in ("native", "installations"):  # Other tests are using the builds behind these links.
        (cached.cache / name).unlink()
    assert "reference" in cached("cache", **cached.settings).out
    assert cached("cache", "--prune", **cached.settings).code == 0
    assert cached.files == []
