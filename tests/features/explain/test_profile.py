"""`explain` on a case that is right."""

import json
import shlex
from dataclasses import replace
from types import SimpleNamespace

import pytest
from onnx import helper

from driving import table
from fake_launcher import ready
from vitbench.core.profile.times import Times
from vitbench.core.profile.trace import steps_of
from vitbench.features.explain import remedies
from vitbench.features.explain.causes import causes_in
from vitbench.features.explain.records import FoundCause
from vitbench.formats.onnx.profiling import _computed_from_shapes
from vitbench.records.profile import (
    BETWEEN_OPERATORS,
    DIRECT_PRODUCT,
    GENERATED_CODE,
    ModuleTime,
    Profile,
    ProfileStep,
    SlowCause,
    undisturbed,
)


def event(category, name, start, length, **args):
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length, "tid": 1, "args": args}


def test_on_a_gpu_a_kernel_counts_for_the_module_that_launched_it():
    trace = [
        event("user_annotation", "eager", 0, 100),
        *(event("user_annotation", "module: fc", 1, 0), event("cpu_op", "aten::mm", 2, 5)),
        *(event("user_annotation", "module: act", 10, 0), event("cpu_op", "aten::gelu", 11, 5)),
        *(event("cuda_runtime", "launch", 3, 1, correlation=1), event("cuda_runtime", "launch", 12, 1, correlation=2)),
        *(event("kernel", "gemm", 20, 60, correlation=1), event("kernel", "gelu", 80, 10, correlation=2)),
    ]
    assert [(step.module, step.time_us) for step in steps_of(trace, "eager")] == [("fc", 60), ("act", 10)]


def test_an_operator_is_not_charged_for_those_that_it_calls():
    trace = [
        event("user_annotation", "fx", 0, 100),
        event("cpu_op", "a::linear", 0, 100),
        event("cpu_op", "a::mm", 10, 70),
    ]
    times = Times.of(Profile(tuple(steps_of(trace, "fx")), ()), 100, 100)
    assert {row.name: row.time_us for row in times.operators if row.time_us} == {"a::linear": 30, "a::mm": 70}


def block(number):
    return [
        ProfileStep("aten::linear", 100, f"{number}.fc1", 64),
        ProfileStep("aten::gelu", 20, f"{number}.act"),
        ProfileStep("aten::linear", 100, f"{number}.fc2", 16),
    ]


@pytest.mark.parametrize("slowed", range(3))
def test_generated_code_is_placed_between_the_products_around_it(slowed):
    steps = [
        step
        for number in range(3)
        for step in (
            *(ProfileStep(DIRECT_PRODUCT, 0, width=64), ProfileStep(GENERATED_CODE, 600 if number == slowed else 110)),
            *(ProfileStep(DIRECT_PRODUCT, 0, width=16), ProfileStep(GENERATED_CODE, 100)),
        )
    ]
    times = Times.of(Profile(tuple(steps), (*block(0), *block(1), *block(2))), 1120, 660)
    assert times.modules[0] == ModuleTime(f"{slowed}.act", 500, 20)


def test_time_that_no_operator_explains_is_not_placed():
    times = Times.of(Profile((ProfileStep("Opaque", 50),), tuple(block(0))), 100, 220)
    assert times.share(step for step in times.steps if step.module is None) == 1


@pytest.mark.parametrize(
    ("step", "is_compiled", "causes"),
    [
        (ProfileStep("Softmax", 500, "attn"), False, ["unfused_attention"]),
        (ProfileStep("Softmax", 500, "head"), False, []),
        (ProfileStep("ConvInteger", 500, "head"), False, ["slow_integer_operator"]),
        (ProfileStep("MatMulInteger", 50, "head"), False, []),
        (ProfileStep("aten::contiguous", 500, "head"), False, ["layout_copies"]),
        (ProfileStep("aten::sort", 500, "head"), True, ["fallback"]),
        (ProfileStep("aten::sort", 500, "head"), False, []),
    ],
)
def test_a_known_cause_is_named_only_where_it_applies(step, is_compiled, causes):
    eager = (ProfileStep("aten::scaled_dot_product_attention", 100, "attn"), ProfileStep("aten::linear", 100, "head"))
    times = Times.of(Profile((step,), eager), step.time_us, 200)
    found = causes_in(times, SimpleNamespace(findings=()), is_compiled=is_compiled)
    assert [cause.cause for cause in found] == causes


def test_explain_lists_what_only_the_export_runs_and_writes_a_trace_and_a_page(project):
    project.export_suite(table("faults.py:SortsWhenExported", format="fx", min_speedup={"fx": 1e-6}))
    ran = project("explain", "fx", "--json=out.json", "--trace=trace.json", "--html=page.html")
    sort = next(each for each in ran.result["operators"] if each["name"] == "aten::sort")
    assert ran.code == 0
    assert sort["calls"] >= 1
    assert sort["eager_calls"] == 0
    assert "aten::sort" in ran.out
    events = json.loads((project.folder / "trace.json").read_text())["traceEvents"]
    assert {"eager", "fx", "aten::sort"} <= {each.get("name") for each in events}
    module = next(row for row in ran.result["modules"] if row["module"] and row["time_us"] and row["eager_time_us"])
    assert module["module"] in (project.folder / "page.html").read_text()


MASKED = """
import torch

class Masked(torch.nn.Module):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__()
        self.embed = torch.nn.Conv2d(3, 4, 8, 8)

    def forward(self, images):
        grid = self.embed(images)
        zones = torch.zeros(1, 1, grid.shape[2], grid.shape[3])
        for zone in range(9):
            zones[:, :, zone // 3 :, zone % 3 :] = zone
        return (grid * zones).mean((2, 3))

if __name__ == "__main__":
    axes = {"images": {2: "height", 3: "width"}}
    image = torch.randn(1, 3, 32, 32)
    torch.onnx.export(Masked(), (image,), "masked.onnx", dynamo=False, input_names=["images"], dynamic_axes=axes)
"""


def test_shape_arithmetic_is_named_and_a_fixed_size_is_tried(project):
    (project.folder / "masked.py").write_text(MASKED)
    assert project.python("masked.py").returncode == 0
    flags = ("--model=masked.py:Masked", "--size=32", "--dynamic=none", "--device=cpu", "--margin=10000")
    (cause,) = project("explain", "masked.onnx", *flags, "--json=out.json").result["causes"]
    assert cause["cause"] == "shape_arithmetic"
    assert cause["speedup"] is not None
    assert "its answers are right" in cause["outcome"]
    assert project(*shlex.split(cause["command"])[1:]).code == 0


def test_a_remedy_shows_no_secret(monkeypatch):
    secret = "hf_AbCdEfGhIjKlMnOpQr"
    _, file = ready("onnx")
    model = replace(file.case.reference.model, kwargs=(("depth", "2"), ("token", repr(secret))))
    file = replace(file, case=replace(file.case, reference=replace(file.case.reference, model=model)))
    monkeypatch.setattr(remedies, "_measured", lambda _, spec, flags, speedup: (None, f"It failed with {flags}."))
    cause = remedies.tried(None, FoundCause(SlowCause.SHAPE_ARITHMETIC, None, ""), file, (1, (8, 8)), 1)
    assert secret not in repr(cause)
    assert "--model-kwargs=depth=2 '--model-kwargs=token=<hidden>'" in cause.command


def test_an_interruption_is_charged_to_no_module():
    first, second, gap = (
        ProfileStep("add", 10, "a"),
        ProfileStep("add", 20, "b"),
        ProfileStep(BETWEEN_OPERATORS, 900, "a"),
    )
    calls = [[replace(first, time_us=3000), second], [first, replace(second, time_us=2000)], [first, gap, second]]
    assert undisturbed(calls) == [first, second]
    assert undisturbed([[first, gap, second]] * 2) == [first, gap, second]


def test_nodes_that_are_out_of_order_are_not_taken_for_shape_arithmetic():
    nodes = [
        helper.make_node("Shape", ["half"], ["shape"], "shape"),
        helper.make_node("Reshape", ["half", "shape"], ["y"], "reshape"),
        helper.make_node("Cast", ["x"], ["half"], "cast", to=10),
    ]
    graph = helper.make_graph(nodes, "", [helper.make_tensor_value_info("x", 1, [1])], [])
    assert _computed_from_shapes(graph) == {"shape"}
