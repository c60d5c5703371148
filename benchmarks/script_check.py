"""The check that an engineer would write in vitbench's place, for an ONNX file of a timm model.

It compares 16 single images and one batch of 8 with eager, and then times each side unless told not to.
"""

import argparse
import statistics
import time

import onnxruntime
import timm
import torch

WARM_UP_CALLS, TIMED_CALLS = 5, 30


def median_ms(function, images):
    seconds = []
    for _ in range(WARM_UP_CALLS + TIMED_CALLS):
        began = time.perf_counter()
        function(images)
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds[WARM_UP_CALLS:])


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("file", "model", "weights"):
        parser.add_argument(name)
    parser.add_argument("--parity-only", action="store_true")
    flags = parser.parse_args()

    eager = timm.create_model(flags.model).eval()
    eager.load_state_dict(torch.load(flags.weights))
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(flags.file, settings)
    (only_input,) = session.get_inputs()

    def onnx(images):
        return torch.from_numpy(session.run(None, {only_input.name: images.numpy()})[0])

    shape = eager.pretrained_cfg["input_size"]
    for images in [*torch.randn(16, 1, *shape), torch.randn(8, *shape)]:
        torch.testing.assert_close(onnx(images), eager(images), rtol=1e-3, atol=1e-3)
    if not flags.parity_only:
        image = torch.randn(1, *shape)
        print(f"eager {median_ms(eager, image):.1f} ms, ONNX {median_ms(onnx, image):.1f} ms")


if __name__ == "__main__":
    main()
