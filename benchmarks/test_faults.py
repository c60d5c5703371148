"""Planted faults and right variants: vitbench's verdicts beside its peers'. It prints tables for docs/measured.md."""

import multiprocessing
import sys
from collections import Counter
from itertools import cycle, product

import pytest

from faults.families import HELD_OUT, TUNING
from faults.scoring import CHECKERS, GROUPS, PRECISIONS, PROMISES, score_family
from vitbench.system import machine
from vitbench.system.toolchain import open_toolchain

SETS = {"tuning": (TUNING, [2]), "held_out": (HELD_OUT, [1, 64, 2, 1, 2])}
LEAST_SHARE_CAUGHT = {"float32": 1.0, "float16": 0.917, "bfloat16": 0.84}


def score_all(families, batches):
    """The batches go round the families, and so do the precisions of the AOTI builds, out of step with them."""
    with open_toolchain(sys.executable, 900) as toolchain:
        toolchain.native.ensure(toolchain.workers)
        folders = str(toolchain.native.folder), str(toolchain.compiler_cache)
    jobs = [
        (family, batch, *folders, PRECISIONS[(number + number // 3) % 3])
        for number, (family, batch) in enumerate(zip(families, cycle(batches)))
    ]
    jobs.sort(key=lambda job: -job[1])
    with multiprocessing.get_context("spawn").Pool(machine.default_jobs(), maxtasksperchild=1) as pool:
        return [row for rows in pool.starmap(score_family, jobs, chunksize=1) for row in rows]


def tally(rows, checker):
    return Counter((row.is_fault, row.words[checker]) for row in rows)


@pytest.mark.parametrize("chosen", SETS)
def test_faults(benchmark, chosen):
    rows = benchmark.pedantic(score_all, SETS[chosen], rounds=1)
    print("\n| precision | faults | planted / right variants | " + " | ".join(CHECKERS) + " |")
    for precision, group in product(map(str, PRECISIONS), (*GROUPS, "all")):
        own = [row for row in rows if row.precision == precision and group in (row.group, "all")]
        faults, said = sum(row.is_fault for row in own), [tally(own, index) for index in range(len(CHECKERS))]
        cells = [f"{each[True, 'broken']} / {each[False, 'broken']}" for each in said]
        print(f"| {precision} | {group} | {faults} / {len(own) - faults} | " + " | ".join(cells) + " |")
    for precision in map(str, PRECISIONS):
        own = [row for row in rows if row.precision == precision]
        planted = Counter(row.name for row in own)
        missed = Counter(row.name for row in own if row.words[0] != ("broken" if row.is_fault else "ok"))
        print(f"{precision}, misjudged:", "; ".join(f"{name} ({n} of {planted[name]})" for name, n in missed.items()))
    print("false alarms:", [row for row in rows if not row.is_fault and row.words[0] != "ok"])
    print(
        "missed in float32:",
        [row for row in rows if row.is_fault and row.precision == "float32" and row.words[0] != "broken"],
    )
    print("kinds of fault:", len({row.name for row in rows if row.is_fault}))

    assert all(row.words[0] == "ok" for row in rows if not row.is_fault)
    for precision, least in LEAST_SHARE_CAUGHT.items():
        faults = [row for row in rows if row.is_fault and row.precision == precision and row.group != PROMISES]
        assert tally(faults, 0)[True, "broken"] >= least * len(faults)
