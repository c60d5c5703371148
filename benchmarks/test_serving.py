"""The targets under load: planted races and leaks are found, and ten families raise no false alarm.

    pytest -s benchmarks/test_serving.py -k planted
    pytest -rP -n 4 benchmarks/test_serving.py -k family_holds

The families' exports stay in .benchmarks/serving, and `-k family_exports` makes just those.
"""

from pathlib import Path

import pytest

from driving import Project, kinds, message, table
from launching import DEVICE

KEPT = Path(__file__).parents[1] / ".benchmarks" / "serving" / DEVICE
# The smallest member of each, cut to a few blocks, so that 30 s hold many calls. LeViT fills a cache in its first.
FAMILIES = {
    "vit_tiny_patch16_224": {"depth": 2},
    "deit_tiny_distilled_patch16_224": {"depth": 2},
    "eva02_tiny_patch14_224": {"depth": 2},
    "vit_tiny_patch16_dinov3_qkvb": {"depth": 2},
    "cait_xxs24_224": {"depth": 1, "depth_token_only": 1},
    "swin_tiny_patch4_window7_224": {"depths": [2, 1], "num_heads": [3, 6], "embed_dim": 48},
    "pit_ti_224": {"depth": [1, 1, 1]},
    "pvt_v2_b0": {"depths": [1, 1, 1, 1]},
    "xcit_nano_12_p16_224": {"depth": 1, "cls_attn_layers": 1},
    "levit_128s": {"depth": [1, 1, 1]},
}
FORMATS = ("torchscript", "fx", "aoti", "onnx", "compile")
REPEATS = 3
# What still grows at the end of a soak gets as long again, so this finds a leak in 30 s.
LEAK_SOAK = 15
PLACES = "places=300000"  # More than a soak has calls.


def planted(project, factory, *flags, kwargs=()):
    own = [f"--model-kwargs={each}" for each in kwargs]
    made = project("export", f"served.py:{factory}", *own, "--format=torchscript:script", f"--device={DEVICE}")
    assert made.code == 0, made.out + made.err
    return project.check_parity(*flags).case("/torchscript")


@pytest.mark.parametrize("factory", ["SharedScratch", "CachedInput", "ReusedOutput", "PooledOutput"])
def test_a_planted_race_is_found_in_5_seconds(project, row, factory):
    cases = [planted(project, factory, "--callers=4") for _ in range(REPEATS)]
    found = sum("race" in kinds(case) for case in cases)
    counts = ", ".join("{wrong_calls} of {calls}".format(**case["serving"]) for case in cases)
    row(factory, "found in 5 s with 4 callers", f"found in {found} of {REPEATS} runs, wrong in {counts} calls")
    assert found == REPEATS


@pytest.mark.parametrize(
    ("kwargs", "callers"),
    [(["kept_bytes=4096"], 1), (["kept_bytes=4096"], 4), (["every=256"], 1), (["kept_bytes=1048576"], 1)],
    ids=["4 KB", "4 KB, 4 callers", "1 MB in 256 calls", "1 MB"],
)
def test_a_planted_leak_is_found_in_30_seconds(project, row, request, kwargs, callers):
    case = planted(project, "Keeps", f"--soak={LEAK_SOAK}", f"--callers={callers}", kwargs=[*kwargs, PLACES])
    row(request.node.callspec.id, "found in 30 s", f"{case['serving']['seconds']:.0f} s. {message(case, 'leak')}")
    assert "leak" in kinds(case)


def test_a_planted_cache_is_no_leak(project, row):
    case = planted(project, "Keeps", f"--soak={LEAK_SOAK}", kwargs=["most_calls=2000", PLACES])
    row("a cache that fills", "no leak", f"{case['verdict']} {sorted(kinds(case))} {case['serving']}")
    assert case["verdict"] == "ok"


def test_a_leak_that_eager_shares_is_the_models(project, row):
    case = planted(project, "AlwaysKeeps", f"--soak={LEAK_SOAK}", kwargs=[PLACES])
    row("a leak that eager shares", "broken", f"{case['verdict']}: {message(case, 'leak')}")
    assert "the cause is in the model" in message(case, "leak")


def exported(family):
    project = Project(KEPT / family)
    suite = table(f"timm:{family}", model_kwargs=FAMILIES[family], format=FORMATS, batch=1)
    (project.folder / "suite.toml").write_text(suite)
    ran = project("export", "--suite=suite.toml", f"--device={DEVICE}")
    assert ran.code == 0, ran.out + ran.err
    return project


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_exports(name):
    exported(name)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_holds_for_30_seconds(row, name):
    ran = exported(name).check_parity("--callers=4", "--soak=30")
    eager, *cases = ran.result["cases"]
    for case in cases:
        said = "{calls} calls, {wrong_calls} wrong, {growth_bytes_per_call} bytes a call"
        measured = said.format(**case["serving"]) if case["serving"] else "not loaded"
        row(f"{name} {case['format']}", "no false race or leak", f"{case['verdict']}: {measured}")
    found = [(case["verdict"], kinds(case) & {"race", "leak", "short_soak"}) for case in cases]
    assert found == [("ok", set())] * len(FORMATS), ran.out
    assert "eager_under_load" not in kinds(eager), eager["findings"]
