"""Planted faults and right variants: vitbench's verdicts beside its peers'. It prints the tables of docs/parity.md."""

import multiprocessing
import sys
from collections import Counter
from itertools import cycle, product

from faults.families import FAMILIES
from faults.scoring import CHECKERS, GROUPS, IN_THE_GRAPH, PRECISIONS, score_family
from vitbench.system import machine
from vitbench.system.toolchain import open_toolchain

LEAST_CAUGHT_IN_THE_GRAPH = {"float16": 252, "bfloat16": 220}


def score_all():
    with open_toolchain(sys.executable, 900) as toolchain:
        toolchain.native.ensure(toolchain.workers)
        folders = str(toolchain.native.folder), str(toolchain.compiler_cache)
    jobs = [(family, *folders, precision) for family, precision in zip(FAMILIES, cycle(PRECISIONS))]
    with multiprocessing.get_context("spawn").Pool(machine.default_jobs(), maxtasksperchild=1) as pool:
        return [row for rows in pool.starmap(score_family, jobs, chunksize=1) for row in rows]


def tally(rows, checker):
    return Counter((row.is_fault, row.words[checker]) for row in rows)


def test_faults(benchmark):
    rows = benchmark.pedantic(score_all, rounds=1)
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
    print("kinds of fault:", len({row.name for row in rows if row.is_fault}))

    assert all(row.words[0] == "ok" for row in rows if not row.is_fault)
    for precision, least in LEAST_CAUGHT_IN_THE_GRAPH.items():
        own = [row for row in rows if (row.precision, row.group) == (precision, IN_THE_GRAPH)]
        assert tally(own, 0)[True, "broken"] >= least
    assert all(row.words[0] == "broken" for row in rows if row.is_fault and row.precision == "float32")
