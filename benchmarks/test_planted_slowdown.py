"""On a whole ViT-Tiny, at the default margin: 8% slower is `slow`, and 2% slower is not, and is settled."""

import statistics
import time

from driving import kinds
from launching import DEVICE

RUNS = 20


def test_planted_slowdown(project, machine, row):
    formats = ["--format=planted.py:by_8_percent", "--format=planted.py:by_2_percent"]
    exported = project("export", "planted.py:whole_vit", "--size=224", *formats, f"--device={DEVICE}", "--strict")
    assert exported.code == 0, exported.out + exported.err
    start = time.monotonic()
    ran = [project("run", "--json=out.json") for _ in range(RUNS)]
    print(f"\n{machine}: {(time.monotonic() - start) / RUNS:.0f} s a run")

    counts = {}
    for percent, target in {8: "`slow` in 19 of 20", 2: "never `slow`, and settled in 18 of 20"}.items():
        cases = [each.case(f"by_{percent}_percent") for each in ran]
        assert {case["verdict"] for case in cases} <= {"ok", "slow"}
        slow = sum(case["verdict"] == "slow" for case in cases)
        settled = sum("inconclusive" not in kinds(case) for case in cases)
        slower = sorted(100 / case["latency"]["speedup"] - 100 for case in cases)
        rounds = sorted(len(case["latency"]["launches"]) for case in cases)
        measured = (
            f"`slow` in {slow} and settled in {settled}, after {rounds[0]} to {rounds[-1]} rounds. "
            f"Measured as {statistics.median(slower):.1f}% ({slower[0]:.1f} to {slower[-1]:.1f})"
        )
        row(f"a planted {percent}% slowdown, {machine}", target, measured)
        counts[percent] = slow, settled
    assert counts[8][0] >= 19
    assert counts[2][0] == 0
    assert counts[2][1] >= 18
