"""Names the inputs and outputs of a file that keeps them as flat lists of tensors."""

import re

from vitbench.worker.exportable import Exportable


def tensor_names(model: Exportable, outputs: int) -> tuple[list[str], list[str]]:
    """Returns unique names for the inputs and for the outputs, using the model's own names where it has them."""
    used: list[str] = []

    def unique_names(names: tuple[str, ...], count: int, side: str) -> list[str]:
        for index, name in enumerate(names if len(names) == count else [""] * count):
            name = re.sub(r"[^\w.]+", "_", name).strip("_") or (side if count == 1 else str(index))
            name = f"{side}_{name}" if name[0].isdigit() else name
            while name in used:
                name += f"_{side}"
            used.append(name)
        return used[len(used) - count :]

    return unique_names(model.input_names, len(model.dynamic_dimensions), "input"), unique_names(
        model.output_names, outputs, "output"
    )
