"""Finds the fewest matrix products that must stay in float for a budget. docs/method.md gives the reasons."""

import copy
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from vitbench.formats.onnx.graph import modules_around
from vitbench.formats.onnx.quantising import QUANTISED_OPERATORS
from vitbench.formats.onnx.session import session_in_memory
from vitbench.records.mix import Mix, MixStep
from vitbench.worker.exportable import Calibration
from vitbench.worker.predicted_loss import distances, will_meet
from vitbench.worker.structure import tensors_of

_IMAGES_TO_RANK_ON = 3


@dataclass(frozen=True)
class _Layer:
    node: str
    module: str
    switch: str
    """The name of the boolean graph input that makes the layer round its activations."""
    weight: str
    rounded: np.ndarray
    outputs: int


class _Int8Simulator:
    """A float graph in which each layer can be switched to round as int8 does, so one session serves every choice."""

    def __init__(self, model: Any, bits: int) -> None:
        from onnx import TensorProto, helper, numpy_helper

        graph = (model := copy.deepcopy(model)).graph
        weights, nodes = {tensor.name: tensor for tensor in graph.initializer}, []
        self.inputs, self.outputs = [value.name for value in graph.input], [value.name for value in graph.output]
        self.layers: list[_Layer] = []
        for node in graph.node:
            weight = weights.get(node.input[1]) if node.op_type in QUANTISED_OPERATORS else None
            if weight is not None and weight.data_type == TensorProto.FLOAT and len(weight.dims) == 2:
                tag, source = f"trial.{len(self.layers)}", node.input[0]
                is_transposed = any(field.name == "transB" and field.i for field in node.attribute)
                rounded = _rounded(numpy_helper.to_array(weight), bits, axis=int(is_transposed))
                module = next(reversed(modules_around(node)), node.name)
                self.layers.append(
                    _Layer(node.name, module, f"{tag}.on", weight.name, rounded, weight.dims[not is_transposed])
                )
                parts = [f"{tag}.{part}" for part in ("integers", "scale", "zero")]
                nodes += [
                    helper.make_node("DynamicQuantizeLinear", [source], parts),
                    helper.make_node("DequantizeLinear", parts, [f"{tag}.rounded"]),
                    helper.make_node("Where", [f"{tag}.on", f"{tag}.rounded", source], [f"{tag}.given"]),
                    helper.make_node("Size", [source], [f"{tag}.on.size"]),
                ]
                node.input[0] = f"{tag}.given"
                graph.input.append(helper.make_tensor_value_info(f"{tag}.on", TensorProto.BOOL, []))
                graph.output.append(helper.make_tensor_value_info(f"{tag}.on.size", TensorProto.INT64, []))
                # A weight that is an input can be replaced.
                if all(value.name != weight.name for value in graph.input):
                    graph.input.append(helper.make_tensor_value_info(weight.name, TensorProto.FLOAT, weight.dims))
            nodes.append(copy.deepcopy(node))
        del graph.node[:]
        graph.node.extend(nodes)
        self._session = session_in_memory(model)

    def answer(self, batches: Sequence[Any], in_int8: Collection[int]) -> list[list[np.ndarray]]:
        return [self._session.run(self.outputs, self._feeds(batch, in_int8)) for batch in batches]

    def multiplications(self, batch: Any) -> list[float]:
        """Counts each layer's multiplications on a batch: the number of input values times the number of outputs."""
        sizes = self._session.run([f"{layer.switch}.size" for layer in self.layers], self._feeds(batch, ()))
        return [float(size) * layer.outputs for size, layer in zip(sizes, self.layers, strict=True)]

    def _feeds(self, batch: Any, in_int8: Collection[int]) -> dict[str, np.ndarray]:
        feeds = dict(zip(self.inputs, map(torch.Tensor.numpy, tensors_of(batch)), strict=True))
        feeds |= {layer.switch: np.array(index in in_int8) for index, layer in enumerate(self.layers)}
        return feeds | {self.layers[index].weight: self.layers[index].rounded for index in in_int8}


def _rounded(weight: np.ndarray, bits: int, axis: int) -> np.ndarray:
    """Rounds a weight to `bits` bits and back to float, with one scale per output channel, as the quantiser does."""
    scale = np.maximum(np.abs(weight).max(axis, keepdims=True), 1e-30) / min(127, 2 ** (bits - 1))
    return np.asarray(np.round(weight / scale) * scale, np.float32)


def chosen_mix(model: Any, calibration: Calibration, bits: int) -> tuple[Mix, list[str]]:
    """Chooses the layers that stay in float to meet the budget. Returns the mix and the names of their nodes."""
    trial, batches = _Int8Simulator(model, bits), calibration.batches
    indexes = range(len(trial.layers))
    exact, rounded = trial.answer(batches, ()), trial.answer(batches, indexes)
    work = trial.multiplications(batches[0]) if trial.layers else []
    path: dict[int, MixStep] = {}

    def is_enough(spared: Sequence[int]) -> bool:
        answers = trial.answer(batches, set(indexes) - set(spared)) if spared else rounded
        share = 1 - sum(work[index] for index in spared) / (sum(work) or 1)
        step = MixStep(len(spared), share, 1 - float(distances(answers, exact, calibration).max()))
        meets = len(spared) == len(indexes) or will_meet(answers, exact, calibration)
        path[len(spared)] = step if meets else path.get(len(spared), step)
        return meets

    chosen = [] if is_enough([]) else _keep_in_float(_layer_errors(trial, calibration, exact, rounded), work, is_enough)
    spared = [trial.layers[index] for index in chosen]
    mix = Mix(len(indexes), tuple(layer.module for layer in spared), bits, tuple(path[count] for count in sorted(path)))
    return mix, [layer.node for layer in spared]


def _keep_in_float(
    errors: Sequence[float], work: Sequence[float], is_enough: Callable[[Sequence[int]], bool]
) -> list[int]:
    """Bisects for the fewest layers to keep in float, ranked by error per unit of work, which stands for time saved.

    A small layer may rank high without being needed, so the least damaging ones are then dropped where possible.
    """
    ranked = sorted(range(len(work)), key=lambda index: -errors[index] / work[index])
    too_few, enough = 0, min(2, len(ranked))
    while not is_enough(ranked[:enough]):
        too_few, enough = enough, min(2 * enough, len(ranked))
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if is_enough(ranked[:middle]) else (middle, enough)
    spared = sorted(ranked[:enough], key=lambda index: -errors[index])
    while len(spared) > 1 and spared[-1] != ranked[enough - 1] and is_enough(spared[:-1]):
        spared.pop()
    return spared


def _layer_errors(
    trial: _Int8Simulator, calibration: Calibration, exact: Sequence[Any], rounded: Sequence[Any]
) -> list[float]:
    """Measures the output error from rounding each layer alone, on the batches that full rounding harms most."""
    rows = len(tensors_of(calibration.batches[0])[0])
    worst = dict.fromkeys(int(image) // rows for image in np.argsort(-distances(rounded, exact, calibration)))
    chosen = list(worst)[: math.ceil(_IMAGES_TO_RANK_ON / rows)]
    batches, wanted = [calibration.batches[index] for index in chosen], [exact[index] for index in chosen]
    few = Calibration(batches, len(batches) * rows, 0, None)
    return [float(distances(trial.answer(batches, [index]), wanted, few).sum()) for index in range(len(trial.layers))]
