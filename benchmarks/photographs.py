"""A dozen real photographs, from scikit-image's wheel. `python benchmarks/photographs.py FOLDER` copies them there."""

import shutil
import sys
from importlib import resources
from pathlib import Path

from PIL import Image

# The credits are those that `skimage.data` gives.
CREDITS = {
    "astronaut.png": "NASA, public domain",
    "brick.png": "CC0Textures, CC0",
    "camera.png": "Lav Varshney, CC0",
    "chelsea.png": "Stefan van der Walt, CC0",
    "clock_motion.png": "Stefan van der Walt, public domain",
    "coffee.png": "Rachel Michetti, CC0",
    "coins.png": "Brooklyn Museum Collection, no known copyright restrictions",
    "grass.png": "linolafett on DeviantArt, CC0",
    "hubble_deep_field.jpg": "NASA, public domain",
    "ihc.png": "Center for Microscopy And Molecular Imaging, no known copyright restrictions",
    "retina.jpg": "Mikael Häggström, CC0",
    "rocket.jpg": "SpaceX, public domain",
}


def copy_to(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in CREDITS:
        shutil.copyfile(resources.files("skimage") / "data" / name, folder / name)


def crops_to(folder):
    """Two of each, which do not overlap."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in CREDITS:
        image = Image.open(resources.files("skimage") / "data" / name).convert("RGB")
        for side, left in (("left", 0), ("right", image.width // 2)):
            image.crop((left, 0, left + image.width // 2, image.height)).save(folder / f"{Path(name).stem}-{side}.png")


if __name__ == "__main__":
    copy_to(Path(sys.argv[1]))
