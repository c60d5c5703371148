"""One torch against itself exits 0, ten times out of ten."""

import sys


def test_one_torch_against_itself(benchmark, project):
    flags, runs = ["--model=planted.py:Slowed", "--format=fx", "--device=cpu", "--json=out.json"], []
    benchmark.pedantic(lambda: runs.append(project("releases", sys.executable, sys.executable, *flags)), rounds=10)
    ratios = [ratio["value"] for ran in runs for ratio in ran.result["releases"][1]["ratios"].values()]
    print(f"\nexit codes {[ran.code for ran in runs]}, ratios from {min(ratios)} to {max(ratios)}")
    assert [ran.code for ran in runs] == [0] * 10
