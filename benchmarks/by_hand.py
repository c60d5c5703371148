"""The fast ways to run DINOv2 that an engineer would try by hand, with none of vitbench's code."""

import time

import nncf
import numpy as np
import onnx
import onnxruntime
import openvino
import torch
from onnxruntime.quantization import quantize_dynamic


def in_onnx_runtime(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return lambda image: session.run(None, {session.get_inputs()[0].name: image.numpy()})


def in_openvino(graph):
    compiled = openvino.compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": 1})
    return lambda image: compiled(image.numpy()).to_tuple()


def worst_first(model, images, bits):
    """Its linear layers, each rounded alone."""

    def rounded(layer, given, _):
        (x,), scale = given, layer.weight.abs().amax(1, keepdim=True) / 2 ** (bits - 1)
        step = (x.max().clamp(min=0) - x.min().clamp(max=0)) / 255
        return torch.nn.functional.linear((x / step).round() * step, (layer.weight / scale).round() * scale, layer.bias)

    exact, damage = [model(image)[0] for image in images], {}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            with layer.register_forward_hook(rounded):
                damage[name] = sum(
                    float((model(image)[0] - true).norm()) for image, true in zip(images, exact, strict=True)
                )
    return sorted(damage, key=damage.get, reverse=True)


def ways(model, plain_file, images, folder, has_vnni):
    """By name. `images` are those to rank and to calibrate on."""
    found = {"ONNX Runtime": in_onnx_runtime(plain_file), "OpenVINO as it comes": in_openvino(str(plain_file))}
    quantised = nncf.quantize(
        openvino.Core().read_model(plain_file),
        nncf.Dataset([image.numpy() for image in images]),
        model_type=nncf.ModelType.TRANSFORMER,
    )
    found["NNCF's int8"] = in_openvino(quantised)
    ranked = worst_first(model, images[:2], 8 if has_vnni else 7)
    for bits, spared in dict.fromkeys([(7, 0), (8, 0), *((8 if has_vnni else 7, each) for each in (2, 6, 24))]):
        graph, file = onnx.load(plain_file), folder / f"int{bits}-{spared}.onnx"
        del graph.graph.value_info[:]
        nodes = [
            node.name
            for node in graph.graph.node
            if node.op_type == "MatMul"
            and any(f"{name}'" in each.value for each in node.metadata_props for name in ranked[:spared])
        ]
        assert len(nodes) == spared
        quantize_dynamic(graph, file, ["MatMul"], per_channel=True, reduce_range=bits == 7, nodes_to_exclude=nodes)
        found[f"int8 of {bits} bits, {spared} layers in float"] = in_onnx_runtime(file)
    return found


def in_turns(calls, images):
    """Each way's median seconds, and its worst cosine with the first way's answers."""
    seconds, answers = {name: [] for name in calls}, {name: [] for name in calls}
    for image in [*images, *images]:
        for name, call in calls.items():
            start = time.perf_counter()
            answer = call(image)
            seconds[name].append(time.perf_counter() - start)
            answers[name] += [torch.as_tensor(np.asarray(each)).flatten().double() for each in answer]
    exact = next(iter(answers.values()))
    cosines = {name: min(map(torch.cosine_similarity, own, exact, [0] * len(exact))) for name, own in answers.items()}
    return {name: (float(np.median(seconds[name])), float(cosines[name])) for name in calls}
