"""Both int8 routes beside the exact ONNX file, on pretrained DINOv2. It needs the Hugging Face hub."""

import photographs

MODEL, BATCHES = "hf:facebook/dinov2-small", (1, 8)
LOSSY = ("onnx:int8", "aoti:int8")
# Loose, so that both routes are timed. Their cosines are stated beside their speeds.
BUDGET = ("--inputs=photos", "--min-cosine=0.8")


def test_each_lossy_route_wins_somewhere(project, row):
    photographs.copy_to(project.folder / "photos")
    flags = [*(f"--format={format}" for format in ("onnx", *LOSSY)), *(f"--batch={batch}" for batch in BATCHES)]
    exported = project("export", MODEL, "--size=224", "--device=cpu", *flags, *BUDGET, "--strict")
    assert exported.code == 0, exported.out + exported.err
    ran = project("run", "--rounds=3", "--patience=0", "--json=out.json")
    print(f"\n{ran.out}")

    wins = {route: [] for route in LOSSY}
    for batch in BATCHES:
        cases = {format: ran.case(f"/{format}/", f"/b{batch}/") for format in ("onnx", *LOSSY)}
        for format, case in cases.items():
            assert case["verdict"] in ("ok", "slow"), case["findings"]
            low, high = case["latency"]["speedup_interval"]
            measured = (
                f"{case['latency']['speedup']:.2f}× eager ({low:.2f} to {high:.2f}), cosine {cosine(case):.3f}, "
                f"{case['artifact_bytes'] / 1e6:.0f} MB"
            )
            row(f"{format} at batch {batch}", "faster than the exact file" if format in LOSSY else "none", measured)
        for route, other in (LOSSY, LOSSY[::-1]):
            if is_faster(cases[route], cases["onnx"]):
                wins[route] += [f"speed at batch {batch}"] * is_faster(cases[route], cases[other])
                wins[route] += [f"cosine at batch {batch}"] * (cosine(cases[route]) > cosine(cases[other]))
    for route, own in wins.items():
        row(
            f"where {route} beats the exact file's speed, and the other route", "somewhere", ", ".join(own) or "nowhere"
        )
    assert all(wins.values())


def is_faster(case, other):
    return case["latency"]["speedup_interval"][0] > other["latency"]["speedup_interval"][1]


def cosine(case):
    return case["parity"]["cosine"]
