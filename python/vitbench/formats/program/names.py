"""What a file whose tensors are one flat list calls them."""

import re

from vitbench.worker.exportable import Exportable


def tensor_names(model: Exportable, outputs: int) -> tuple[list[str], list[str]]:
    """Of its inputs and of its outputs: the model's own, as far as it has any, and no two alike."""
    taken: list[str] = []

    def named(own: tuple[str, ...], count: int, side: str) -> list[str]:
        for index, name in enumerate(own if len(own) == count else [""] * count):
            name = re.sub(r"[^\w.]+", "_", name).strip("_") or (side if count == 1 else str(index))
            name = f"{side}_{name}" if name[0].isdigit() else name
            while name in taken:
                name += f"_{side}"
            taken.append(name)
        return taken[len(taken) - count :]

    return named(model.input_names, len(model.dynamic_dimensions), "input"), named(
        model.output_names, outputs, "output"
    )
