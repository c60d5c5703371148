"""Our fx file where the host is the limit, as at batch 1 on a GPU."""

from launching import DEVICE

NARROW = ["vit_tiny_patch16_224", "--size=32", "--model-kwargs=embed_dim=16", "--model-kwargs=num_heads=2"]


def test_fx_keeps_up_with_eager_on_narrow_layers(project, row):
    exported = project("export", *NARROW, "--format=fx", f"--device={DEVICE}", "--strict")
    assert exported.code == 0, exported.out + exported.err
    speedup = project("run", "--json=out.json").case("/fx/")["latency"]["speedup"]
    row("fx against eager, with layers of width 16", "0.97×", f"{speedup:.3f}×")
    assert speedup >= 0.97
