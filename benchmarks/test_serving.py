"""The targets under load: planted races and leaks are found, and ten families raise no false alarm.

    pytest -s benchmarks/test_serving.py -k planted
    pytest -s benchmarks/test_serving.py -k family_exports            # This needs no quiet machine.
    pytest -s benchmarks/test_serving.py -k "family_holds and aoti"   # Or a family's name, or both, or neither.

The families' exports and results stay in .benchmarks/serving, and a case that has a result is not run again. Delete
that folder's `*.json` to measure afresh.
"""

import json
from pathlib import Path

import pytest

from driving import Project, kinds, message
from launching import DEVICE

KEPT = Path(__file__).parents[1] / ".benchmarks" / "serving" / DEVICE
# The smallest member of each. LeViT fills a cache in its first call.
FAMILIES = (
    "vit_tiny_patch16_224",
    "deit_tiny_patch16_224",
    "eva02_tiny_patch14_224",
    "vit_tiny_patch16_dinov3_qkvb",
    "swin_tiny_patch4_window7_224",
    "pit_ti_224",
    "pvt_v2_b0",
    "xcit_nano_12_p16_224",
    "levit_128s",
    "mobilevit_xxs",
)
FORMATS = ("torchscript", "fx", "aoti", "onnx", "compile")
REPEATS = 3
# What still grows at the end of a soak gets as long again, so this finds a leak in 30 s.
LEAK_SOAK = 15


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
    case = planted(project, "Keeps", f"--soak={LEAK_SOAK}", f"--callers={callers}", kwargs=kwargs)
    row(request.node.callspec.id, "found in 30 s", f"{case['serving']['seconds']:.0f} s. {message(case, 'leak')}")
    assert "leak" in kinds(case)


@pytest.mark.parametrize(("factory", "kwargs"), [("Keeps", ["most_calls=2000"]), ("AlwaysKeeps", [])])
def test_a_planted_cache_or_a_leak_that_eager_shares_is_no_leak(project, row, factory, kwargs):
    case = planted(project, factory, f"--soak={LEAK_SOAK}", kwargs=kwargs)
    row(f"{factory} {kwargs}", "no leak", f"{case['verdict']} {sorted(kinds(case))} {case['serving']}")
    assert case["verdict"] == "ok"


def exported(family, format):
    project = Project(KEPT / family)
    ran = project("export", f"timm:{family}", f"--format={format}", f"--device={DEVICE}", "--batch=1")
    assert ran.code == 0, ran.out + ran.err
    return project


def soaked(family, format):
    if not (result := KEPT / f"{family}-{format}.json").exists():
        ran = exported(family, format).check_parity("--callers=4", "--soak=30")
        assert ran.code in (0, 1), ran.out + ran.err
        result.write_text(json.dumps(ran.result))
    return json.loads(result.read_text())["cases"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_exports(name, format):
    exported(name, format)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_holds_for_30_seconds(row, name, format):
    eager, case = soaked(name, format)
    if case["serving"] is None:
        pytest.skip(f"It is {case['verdict']} before any load: {case['findings'][0]['message']}")
    said = "{calls} calls, {wrong_calls} wrong, {growth_bytes_per_call} bytes a call".format(**case["serving"])
    row(f"{name} {format}", "no false race or leak", f"{case['verdict']}: {said}")
    assert (case["verdict"], kinds(case) & {"race", "leak", "incomplete"}) == ("ok", set()), case["findings"]
    assert "hazard" not in kinds(eager), eager["findings"]
