"""`explain` names the planted module in at least 9 of 10 faults, and takes under a minute in TorchScript."""

import time

from driving import table

PLANTED = [
    ("blocks.0.norm1", "shifted", "torchscript"),
    ("blocks.2.mlp", "scaled", "torchscript"),
    ("blocks.3.mlp.act", "tanh gelu", "torchscript"),
    ("blocks.5.attn", "input scaled", "torchscript"),
    ("blocks.11.attn.proj", "rounded", "torchscript:trace"),
    ("patch_embed", "tokens rolled", "torchscript:trace"),
    ("blocks.7.norm2", "skipped", "fx"),
    ("blocks.9.mlp.fc1", "clipped", "fx"),
    ("head", "scaled", "fx:export"),
    ("blocks.6.attn.qkv", "scaled", "aoti"),
]


def test_explain_names_the_planted_module(benchmark, project):
    suite = "".join(
        table("planted.py:with_fault", format=format, model_kwargs={"module": module, "fault": fault})
        for module, fault, format in PLANTED
    )
    exported = project.export_suite(suite, "--strict")
    assert exported.code == 0, exported.out
    ids = [line.split()[0] for line in exported.out.splitlines()[1 : 1 + len(PLANTED)]]
    todo, found = iter(zip(ids, PLANTED, strict=True)), []

    def explain_the_next():
        id, (module, fault, format) = next(todo)
        start = time.monotonic()
        named = project("explain", id, "--json=out.json").result["first_difference"]
        found.append((named in (module, f"{module}.inner"), format, time.monotonic() - start))
        print(f"\n{format:18} {module:20} {fault:14} named {named} in {found[-1][2]:.0f} s", end="")

    benchmark.pedantic(explain_the_next, rounds=len(PLANTED))
    assert sum(right for right, _, _ in found) >= 9
    assert max(seconds for _, format, seconds in found if format.startswith("torchscript")) < 60
