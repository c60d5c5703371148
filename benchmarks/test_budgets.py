"""Budgets on pretrained weights and real photographs, for docs/measured.md. It needs the Hugging Face hub."""

from pathlib import Path

import pytest

import photographs
from vitbench.records.words import cosine_text

HEALTHY = ("float16", "bfloat16", "int8 by channel", "int8 by tensor")
MIN_COSINE = 0.9


@pytest.mark.parametrize("repository", ["facebook/dinov2-small", "google/vit-base-patch16-224"])
def test_a_budget_tells_damaged_files_from_healthy_ones(project, tmp_path, repository):
    photographs.copy_to(project.folder / "photos")
    made = project.python(Path(__file__).with_name("faults") / "lossy_files.py", repository, tmp_path)
    assert made.returncode == 0, made.stderr
    flags = ("--size=224", "--device=cpu", "--inputs=photos", f"--min-cosine={MIN_COSINE}", "--parity-only")
    ran = project("check", *tmp_path.glob("*.pt"), f"--model=hf:{repository}", *flags, "--json=out.json")
    cases = {Path(case["artifact"]).stem: case for case in ran.result["cases"][1:]}

    print(f"\n{repository}\n| file | | worst cosine | top-1 | --min-cosine {MIN_COSINE} |")
    for name, case in sorted(cases.items(), key=lambda item: -item[1]["parity"]["cosine"]):
        parity, health = case["parity"], "healthy" if name in HEALTHY else "damaged"
        kept = round(parity["top1_agreement"] * len(photographs.CREDITS))
        print(f"| {name} | {health} | {cosine_text(parity['cosine'])} | {kept} | {case['verdict']} |")
    print("The best constant answer:", cosine_text(cases["float16"]["parity"]["loss"]["constant_cosine"]))
