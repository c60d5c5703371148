"""`tune` on pretrained DINOv2, from an empty artifacts folder. It needs the Hugging Face hub, and leaves its result."""

import shutil
import time
from pathlib import Path

from huggingface_hub import snapshot_download

import photographs

MODEL, LEAST_SPEEDUP, MOST_SECONDS = "facebook/dinov2-small", 1.8, 600
RESULT = Path(__file__).parents[1] / "results" / "tune-dinov2-small.json"


def test_it_finds_a_fast_file_by_itself(project, row):
    snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    photographs.copy_to(project.folder / "photos")
    flags = ("--size=224", "--device=cpu", "--inputs=photos", "--min-cosine=0.95", "--json=out.json")
    start = time.monotonic()
    ran = project("tune", f"hf:{MODEL}", *flags)
    seconds = time.monotonic() - start
    print(f"\n{ran.err}{ran.out}")
    assert ran.code == 0
    shutil.copyfile(project.folder / "out.json", RESULT)
    for lossy, exact in {"onnx:int8": "onnx", "aoti:int8": "aoti"}.items():
        own, other = ran.case(f"/{lossy}/"), ran.case(f"/{exact}/")
        measured = (
            f"{own['latency']['speedup'] / other['latency']['speedup']:.2f}× its speed, "
            f"{own['artifact_bytes'] / other['artifact_bytes']:.2f}× its size, cosine {own['parity']['cosine']:.4f}"
        )
        row(f"{lossy} beside {exact}", "faster or smaller", measured)
    speedup = ran.case(ran.result["best"])["latency"]["speedup"]
    row(f"the speed of {ran.result['best']}", f"{LEAST_SPEEDUP}× eager", f"{speedup:.2f}×")
    row("`tune`'s duration", f"under {MOST_SECONDS} s on 2 cores", f"{seconds:.0f} s")
    assert (speedup >= LEAST_SPEEDUP, seconds < MOST_SECONDS) == (True, True)
