"""Planted faults and right variants: vitbench's verdicts beside its peers'. It prints the tables of docs/parity.md."""

import multiprocessing
import sys
from collections import Counter
from itertools import cycle, product

from faults.families import FAMILIES
from faults.scoring import CHECKERS, PRECISIONS, score_family
from vitbench.host import machine
from vitbench.host.toolchain import open_toolchain


def score_all():
    with open_toolchain(sys.executable, 900) as toolchain:
        toolchain.native.ensure(toolchain.workers)
        folders = str(toolchain.native.folder), str(toolchain.compiler_cache)
    jobs = [(family, *folders, precision) for family, precision in zip(FAMILIES, cycle(PRECISIONS))]
    with multiprocessing.get_context("spawn").Pool(machine.default_jobs(), maxtasksperchild=1) as pool:
        return [row for rows in pool.starmap(score_family, jobs, chunksize=1) for row in rows]


def test_faults(benchmark):
    rows = benchmark.pedantic(score_all, rounds=1)
    scores = {}
    print("\n| precision | weights | faults / right variants | " + " | ".join(CHECKERS) + " |")
    for precision, weights in product(map(str, PRECISIONS), ("seeded", "default")):
        own = [(is_fault, words) for _, *setting, is_fault, _, words in rows if setting == [precision, weights]]
        said = [Counter((is_fault, words[index]) for is_fault, words in own) for index in range(len(CHECKERS))]
        faults = sum(is_fault for is_fault, _ in own)
        scores[precision, weights] = faults, said
        cells = [f"{each[True, 'broken']} / {each[False, 'broken']}" for each in said]
        if unverifiable := said[0][True, "unverifiable"] + said[0][False, "unverifiable"]:
            cells[0] += f" ({unverifiable} unverifiable)"
        print(f"| {precision} | {weights} | {faults} / {len(own) - faults} | " + " | ".join(cells) + " |")
    for precision in map(str, PRECISIONS):
        own = [row for row in rows if row[1:3] == (precision, "seeded")]
        planted = Counter(name for *_, name, _ in own)
        missed = Counter(name for *_, is_fault, name, words in own if (words[0] == "broken") != is_fault)
        print(
            f"{precision}, misjudged:",
            "; ".join(f"{name} ({count} of {planted[name]})" for name, count in missed.items()),
        )
    print("kinds of fault:", len({name for *_, is_fault, name, _ in rows if is_fault}))

    for precision in map(str, PRECISIONS):
        faults, (ours, *peers) = scores[precision, "seeded"]
        assert ours[False, "broken"] == ours[False, "unverifiable"] == 0
        assert ours[True, "broken"] >= (0.98 * faults if precision == "float32" else 0)
        assert all(ours[True, "broken"] >= peer[True, "broken"] for peer in peers if not peer[False, "broken"])
