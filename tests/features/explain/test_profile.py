"""`explain` on a case that is right."""

import json

from driving import table
from vitbench.features.explain import operator_times


def event(category, name, start, length):
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length, "tid": 1}


def test_on_a_gpu_the_kernels_count_and_the_rest_is_waiting():
    trace = [
        *(event("user_annotation", "eager", 0, 100), event("cpu_op", "aten::mm", 1, 90), event("kernel", "mm", 5, 80)),
        *(event("user_annotation", "aoti", 200, 150), event("kernel", "mm", 205, 70), event("kernel", "cast", 280, 60)),
    ]
    found = operator_times.operators(trace, "aoti")
    assert [(each.name, each.time_us, each.eager_time_us) for each in found] == [
        ("mm", 70, 80),
        ("cast", 60, 0),
        ("(the GPU waits for the host)", 20, 20),
    ]
    assert "cast, which adds 60%" in operator_times.summary(found)


def test_an_operator_is_not_charged_for_those_that_it_calls():
    calls = [event("user_annotation", "fx", 0, 100), event("cpu_op", "linear", 0, 100), event("cpu_op", "mm", 10, 70)]
    found = {each.name: each.time_us for each in operator_times.operators(calls, "fx")}
    assert found["linear"] == 30
    assert found["mm"] == 70


def test_explain_lists_what_only_the_export_runs_and_writes_a_trace(project):
    project.export_suite(table("faults.py:SortsWhenExported", format="fx", min_speedup={"fx": 1e-6}))
    ran = project("explain", "fx", "--json=out.json", "--trace=trace.json")
    sort = next(each for each in ran.result["operators"] if each["name"] == "aten::sort")
    assert ran.code == 0
    assert sort["calls"] >= 1
    assert sort["eager_calls"] == 0
    assert "aten::sort" in ran.out
    events = json.loads((project.folder / "trace.json").read_text())["traceEvents"]
    assert {"eager", "fx", "aten::sort"} <= {each.get("name") for each in events}
