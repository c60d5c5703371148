"""`explain` names the module in at least 9 of 10 faults that are planted in ONNX files of a whole ViT-Tiny.

torch's own `verify_onnx_program` gets the same faults. It takes only a program of the newer exporter that is still in
memory, so it gets each fault there, with the exporter's optimiser off. It needs a tolerance, and is given the best.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import timm
import torch
from onnx import helper, numpy_helper
from torch.onnx.verification import verify_onnx_program

from vitbench.formats.onnx.graph import modules_around
from vitbench.models.seeded import seed_weights

NAME, TOLERANCES = "vit_tiny_patch16_224", (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)


def operand(index, change):
    def plant(graph, node):
        """Through a node of its own, for the operand may be computed, or shared."""
        factor, offset = (f"planted.{each}" for each in ("factor", "offset"))
        graph.initializer.extend(map(numpy_helper.from_array, map(np.float32, change), (factor, offset)))
        added = [
            helper.make_node("Mul", [node.input[index], factor], ["planted.scaled"], "planted.a"),
            helper.make_node("Add", ["planted.scaled", offset], ["planted.moved"], "planted.b"),
        ]
        node.input[index], place = "planted.moved", list(graph.node).index(node)
        for each in reversed(added):
            graph.node.insert(place, each)

    return plant


def attribute(name, value):
    def plant(graph, node):
        kept = [each for each in node.attribute if each.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute(name, value)])

    return plant


def operator(name):
    def plant(graph, node):
        node.op_type = name
        del node.attribute[:]

    return plant


FAULTS = [
    ("blocks.0.norm1", "LayerNormalization", attribute("epsilon", 1e-2), "newer"),
    ("blocks.2.mlp.fc2", "MatMul", operand(1, (1.01, 0)), "older"),
    ("blocks.3.mlp.act", "Gelu", attribute("approximate", "tanh"), "optimised"),
    ("blocks.5.attn", "Softmax", attribute("axis", -2), "newer"),
    ("blocks.11.attn.proj", "Add", operator("Sub"), "older"),
    ("patch_embed.proj", "Conv", operand(2, (0, 0)), "optimised"),
    ("blocks.7.norm2", "LayerNormalization", operand(2, (1, 0.01)), "newer"),
    ("blocks.9.attn", "Softmax", operand(0, (1.1, 0)), "older"),
    ("blocks.6.attn.qkv", "MatMul", operand(1, (1.02, 0)), "optimised"),
    ("head", "Gemm", attribute("alpha", 1.01), "newer"),
]


def planted(model, module, kind, plant):
    (copy := onnx.ModelProto()).CopyFrom(model)
    own = (node for node in copy.graph.node if node.op_type == kind and modules_around(node)[-1:] == (module,))
    plant(copy.graph, next(own))
    return copy


def named_by_torch(program, faulty, images):
    """By tolerance: the module of the first value that is further off."""
    program.model = onnx_ir.from_proto(faulty)
    program.release()
    # It would start a session for each value, which takes five minutes a fault. One session gives the same values.
    names = [value.name for node in program.model.graph for value in node.outputs]
    values = dict(zip(names, type(program).compute_values(program, names, (images,)), strict=True))
    program.compute_values = lambda wanted, *_, **__: [values[name] for name in wanted]
    seen = {
        each.name: each.max_abs_diff for each in verify_onnx_program(program, (images,), compare_intermediates=True)
    }
    nodes = [node for node in program.exported_program.graph.nodes if node.meta.get("nn_module_stack")]
    first = {each: next((node for node in nodes if seen.get(node.name, 0) > each), None) for each in TOLERANCES}
    return {each: node and [*node.meta["nn_module_stack"].values()][-1][0] for each, node in first.items()}


def test_explain_names_the_planted_module(project, row):
    folder, images, vit = project.folder, torch.randn(1, 3, 224, 224), timm.create_model(NAME).eval()
    seed_weights(vit, (images,))
    torch.onnx.export(vit, (images,), folder / "older.onnx", dynamo=False)
    newer = torch.onnx.export(vit, (images,), dynamo=True, verbose=False).model_proto
    for number, (module, kind, plant, made_by) in enumerate(FAULTS):
        source = onnx.load(folder / "older.onnx") if made_by == "older" else newer
        onnx.save(faulty := planted(source, module, kind, plant), file := folder / f"{number}.onnx")
        if made_by == "optimised":
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            options.optimized_model_filepath = str(file)
            onnxruntime.InferenceSession(faulty.SerializeToString(), options)

    def explained(number):
        project("explain", f"{number}.onnx", f"--model=timm:{NAME}", "--parity-only", f"--json={number}.json")
        return json.loads((folder / f"{number}.json").read_text())

    with ThreadPoolExecutor(2) as pool:
        ours = list(pool.map(explained, range(len(FAULTS))))
    program = torch.onnx.export(vit, (images,), dynamo=True, optimize=False, verbose=False)
    plain = program.model_proto
    theirs = [named_by_torch(program, planted(plain, *fault[:3]), images) for fault in FAULTS]

    for (module, _, _, made_by), own, its in zip(FAULTS, ours, theirs, strict=True):
        print(f"\n{made_by:10} {module:20} {own['first_difference']!s:20} {own['first_node']!s:50} {its[1e-4]}", end="")
    right = sum(own["first_difference"] == fault[0] for own, fault in zip(ours, FAULTS, strict=True))
    scores = {
        each: sum(its[each] == fault[0] for its, fault in zip(theirs, FAULTS, strict=True)) for each in TOLERANCES
    }
    row("modules that `explain` names", "9 of 10", f"{right} of 10")
    row("modules that `verify_onnx_program` names, by tolerance", "none", str(scores))
    assert right >= 9
