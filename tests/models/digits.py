"""A ViT for scikit-learn's handwritten digits, with its training and its validation set."""

from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms

from tiny import ViT

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
PREPROCESS = transforms.Compose(
    [transforms.Resize(32), transforms.CenterCrop(32), transforms.ToTensor(), transforms.Normalize([0.3], [0.4])]
)


def make():
    return {"model": ViT(), "preprocess": PREPROCESS, "labels": NAMES}


def without_its_labels():
    return {"model": ViT(), "preprocess": PREPROCESS}


def is_right(outputs, path):
    return NAMES[int(outputs.argmax())] == path.parent.name


def train(folder: Path):
    """Leaves digits.pth, and the images that it was not trained on in validation/."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    images = [Image.fromarray((15 * each).astype("uint8").reshape(8, 8)).convert("RGB") for each in pixels]
    for index in range(0, len(images), 2):
        (own := folder / "validation" / NAMES[labels[index]]).mkdir(parents=True, exist_ok=True)
        images[index].save(own / f"scan-{index}.png")
    torch.manual_seed(0)
    inputs, wanted, model = torch.stack([*map(PREPROCESS, images[1::2])]), torch.tensor(labels[1::2]), ViT()
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(300):
        rows = torch.randint(len(inputs), (64,))
        torch.nn.functional.cross_entropy(model(inputs[rows]), wanted[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
    torch.save(model.state_dict(), folder / "digits.pth")
    return model.eval()
