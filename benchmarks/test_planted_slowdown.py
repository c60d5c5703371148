"""A planted 10% slowdown is `slow`, and its twin is not, ten times out of ten."""

import pytest

RUNS = 10


@pytest.mark.parametrize(("model", "code", "verdict"), [("slowed", 3, "slow"), ("twin", 0, "ok")])
def test_planted_slowdown(benchmark, project, model, code, verdict):
    assert project("export", f"planted.py:{model}", "--format=fx", "--device=cpu").code == 0
    runs = []
    benchmark.pedantic(lambda: runs.append(project("run", "--json=out.json")), rounds=RUNS)
    cases = [ran.case("/fx/") for ran in runs]
    benchmark.extra_info["speedups"] = speedups = [round(case["latency"]["speedup"], 3) for case in cases]
    print(f"\n{model}: exit codes {[ran.code for ran in runs]}, speedups {speedups}")
    assert [(ran.code, case["verdict"]) for ran, case in zip(runs, cases, strict=True)] == [(code, verdict)] * RUNS
