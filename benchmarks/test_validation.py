"""50,000 images in the memory of 500, at 90% of the speed of a plain DataLoader loop over the same files.

The model is small, so that decoding counts as much as it would beside a GPU. Both sides call eager and a file. A side's
speed is that of the 49,500 images which the large set has more, so starting up counts for neither.
"""

import contextlib
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import torch
from PIL import Image

import digits
import photographs

SMALL, LARGE, BATCH = 500, 50_000, 32
PLAIN = f"""
import sys, torch, torchvision, digits
eager, file = digits.make()["model"].eval(), torch.jit.load("model.pt")
images = torchvision.datasets.ImageFolder(sys.argv[1], digits.PREPROCESS)
with torch.inference_mode():
    for pixels, labels in torch.utils.data.DataLoader(images, {BATCH}, num_workers={len(os.sched_getaffinity(0))}):
        right = [(model(pixels).argmax(1) == labels).sum() for model in (eager, file)]
"""


def make_sets(folder):
    photographs.copy_to(folder / "photos")
    photos, generator = (
        [Image.open(each).convert("RGB") for each in (folder / "photos").iterdir()],
        np.random.default_rng(0),
    )
    for name in digits.NAMES:
        for count in (SMALL, LARGE):
            (folder / str(count) / name).mkdir(parents=True)
    for index in range(LARGE):
        name = digits.NAMES[index % 10]
        if index < SMALL:
            left, top = generator.integers(0, 140, 2)
            photos[index % len(photos)].crop((left, top, left + 160, top + 160)).save(
                folder / f"{SMALL}/{name}/{index}.jpg"
            )
        os.link(folder / f"{SMALL}/{name}/{index % SMALL}.jpg", folder / f"{LARGE}/{name}/{index}.jpg")


def watched(folder, *command):
    """Its seconds, and the peak memory of its largest process."""
    start, peak = time.monotonic(), 0
    with subprocess.Popen([sys.executable, *command], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [own := psutil.Process(process.pid), *own.children(recursive=True)]
                peak = max(peak, *(each.memory_info().rss for each in family))
            time.sleep(0.25)
        return time.monotonic() - start, peak, process.stdout.read()


def test_a_large_set_is_streamed(project, row):
    make_sets(folder := project.folder)
    torch.manual_seed(0)
    torch.jit.script(digits.make()["model"].eval()).save(folder / "model.pt")
    check = ("-m", "vitbench", "check", "model.pt", "--model=digits.py:make", f"--batch={BATCH}", "--parity-only")
    watched(folder, *check)

    ours = [watched(folder, *check, f"--validation={count}") for count in (SMALL, LARGE)]
    plain = [watched(folder, "-c", PLAIN, str(count)) for count in (SMALL, LARGE)]

    assert f"{LARGE:,}" in ours[1][2]
    own_rate, plain_rate = ((LARGE - SMALL) / (large[0] - small[0]) for small, large in (ours, plain))
    row("images a second", "90% of a plain loop's", f"{own_rate:,.0f} against {plain_rate:,.0f}")
    row("peak memory", "that of 500 images", f"{ours[1][1] / 1e6:,.0f} MB against {ours[0][1] / 1e6:,.0f} MB")
    assert own_rate >= 0.9 * plain_rate
    assert ours[1][1] <= 1.1 * ours[0][1]
