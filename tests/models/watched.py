"""Models that say when they are built, and that wait for as long as a test holds them."""

import os
import time
from pathlib import Path

from tiny import ViT


def _watched(name):
    Path(f"built-{name}").write_text(os.environ.get("RAY_RAYLET_PID", "here"))
    while os.path.exists(f"hold-{name}"):
        time.sleep(0.05)
    return ViT(depth=1)


def a():
    return _watched("a")


def b():
    return _watched("b")


def c():
    return _watched("c")
