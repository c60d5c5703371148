"""A planted slowdown is `slow`, and its unslowed twin is not."""

import pytest

from launching import DEVICE


@pytest.mark.parametrize(
    ("model", "blocks", "extra", "margin", "runs", "least_slow", "most_slow"),
    [
        pytest.param("Slowed", 10, 1, 5, 10, 10, 10, id="ten_percent"),
        pytest.param("Slowed", 10, 0, 5, 10, 0, 0, id="ten_percent_twin"),
        pytest.param("Repeated", 25, 1, 2, 10, 9, 10, id="four_percent"),
        pytest.param("Repeated", 25, 0, 2, 20, 0, 0, id="four_percent_twin"),
    ],
)
def test_planted_slowdown(project, model, blocks, extra, margin, runs, least_slow, most_slow):
    kwargs = [f"--model-kwargs=blocks={blocks}", f"--model-kwargs=extra={extra}"]
    assert project("export", f"planted.py:{model}", *kwargs, "--format=fx", f"--device={DEVICE}").code == 0
    ran = [project("run", f"--margin={margin}", "--json=out.json") for _ in range(runs)]
    codes, speedups = [each.code for each in ran], [round(each.case("/fx/")["latency"]["speedup"], 3) for each in ran]
    print(f"\n{blocks} + {extra} blocks: exit codes {codes}, speedups {speedups}")
    assert set(codes) <= {0, 3}
    assert least_slow <= codes.count(3) <= most_slow
