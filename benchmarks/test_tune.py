"""`tune` on pretrained DINOv2, against the best way by hand. It needs the Hugging Face hub, and leaves its result.

The first budget starts from an empty artifacts folder. Afterwards the winners and the ways by hand take turns in one
process, on the half of the images that chose no layer.
"""

import os
import shutil
import time
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image

import by_hand
import photographs
from vitbench.formats import worker_of
from vitbench.records.user_file import DEFAULT_CALLING
from vitbench.system import machine

MODEL, BUDGETS, MOST_SECONDS = "facebook/dinov2-small", (0.99, 0.98, 0.995), 300
RESULT = Path(__file__).parents[1] / "results" / "tune-dinov2-small.json"


def test_it_finds_a_fast_file_by_itself(project, row):
    folder, winners, met = project.folder, {}, []
    snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    photographs.crops_to(folder / "photos")
    for budget in BUDGETS:
        start = time.monotonic()
        ran = project(
            "tune",
            f"hf:{MODEL}",
            "--size=224",
            "--device=cpu",
            "--inputs=photos",
            f"--min-cosine={budget}",
            "--json=out.json",
        )
        seconds = time.monotonic() - start
        print(f"\n{ran.err}{ran.out}", flush=True)
        assert ran.code == 0
        best = ran.case(ran.result["best"])
        kept = shutil.copytree((folder / "artifacts" / best["artifact"]).parent, folder / str(budget))
        winners[budget] = best["format"], str(kept / Path(best["artifact"]).name)
        if budget == BUDGETS[0]:
            shutil.copyfile(folder / "out.json", RESULT)
            plain_file = folder / "artifacts" / ran.case("/onnx/")["artifact"]
            row("`tune`'s duration", f"under {MOST_SECONDS} s on 2 cores", f"{seconds:.0f} s")
            met += [seconds < MOST_SECONDS, ran.case("onnx:int8/")["verdict"] == "broken"]
    assert all([*against_the_ways_by_hand(folder, plain_file, winners, row), *met])


def against_the_ways_by_hand(folder, plain_file, winners, row):
    """Whether each target is met."""
    model, processor = (
        transformers.AutoModel.from_pretrained(MODEL).eval(),
        transformers.AutoImageProcessor.from_pretrained(MODEL),
    )
    images = [
        processor(Image.open(file), return_tensors="pt")["pixel_values"] for file in sorted(folder.glob("photos/*"))
    ]
    with torch.inference_mode():
        ways = by_hand.ways(
            model, plain_file, images[1::2], folder, any("vnni" in each for each in machine.cpu_features())
        )
        torch.set_num_threads(1)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        own = {
            budget: worker_of(format).load(file, "cpu", DEFAULT_CALLING) for budget, (format, file) in winners.items()
        }
        seen = by_hand.in_turns({"eager": lambda image: model(image).to_tuple(), **ways, **own}, images[::2])
    for name, (seconds, cosine) in seen.items():
        print(f"\n{name!s:40} {seen['eager'][0] / seconds:.2f}× eager, cosine {cosine:.4f}", end="")
    share = seen["int8 of 7 bits, 0 layers in float"][0] / seen[BUDGETS[0]][0]
    row(f"the winner at {BUDGETS[0]}", "90% of plain int8's speed", f"{share:.0%}")
    met = [share >= 0.9]
    for budget in BUDGETS:
        best = min((name for name in ways if seen[name][1] >= budget), key=seen.get)
        row(f"the winner at {budget}", f"90% of the speed of {best}", f"{seen[best][0] / seen[budget][0]:.0%}")
        met.append(seen[best][0] / seen[budget][0] >= 0.9)
    return met
